"""Targets that are changed for tuning, so that a few large ones do not steer the settings."""

from dataclasses import replace

import numpy as np
from scipy.stats import yeojohnson

from phimap.gp.tuning.budget import BUDGET
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.samples import Problem

# In deviations, and as a quantile. Clipping more would flatten a real, rare effect.
_LIMIT, _QUANTILE = 4.0, 0.99
_MOSTLY_NOISE = 0.7  # as a share of the variance


def stabilised(problem: Problem) -> Problem:
    """Make the targets about symmetric, by Yeo and Johnson's transform.

    On skewed targets, a few of the largest would otherwise decide which columns matter.
    """
    if not problem.rescale:
        return problem
    Y = np.column_stack([_symmetric(y) for y in problem.rows.Y.T])
    Y = (Y - Y.mean(axis=0)) / np.where(np.ptp(Y, axis=0), Y.std(axis=0), 1)
    return replace(problem, rows=replace(problem.rows, Y=Y))


def _symmetric(y: np.ndarray) -> np.ndarray:
    some = np.sort(y)[:: -(-len(y) // 4000)]  # quantiles tell the power as well as all rows do
    return yeojohnson(y, yeojohnson(some)[1]) if np.ptp(some) else y


def winsorised(problem: Problem, candidate: Candidate) -> tuple[Problem, float]:
    """Clip the extreme targets of a table that is mostly noise, and give the variance so hidden.

    One medical bill can hold half of the variance. The likelihood then chooses whatever scales set
    that row apart, and calls the rest noiseless. With less noise, a peak may be the function's own.
    """
    Y, weights = problem.rows.Y, problem.rows.weights
    limit = max(_LIMIT, np.quantile(np.abs(Y), _QUANTILE, method="higher"))
    clipped = np.clip(Y, -limit, limit)
    if Y.shape[1] > 1 or (clipped == Y).all():
        return problem, 0.0
    tamer = replace(problem, rows=replace(problem.rows, Y=clipped))
    sample = tamer.sample(candidate, BUDGET.rough)
    left_out, seen = sample.improve(candidate.released()).score.left_out, sample.rows.Y.ravel()
    if not left_out or np.mean((seen - left_out[0].ravel()) ** 2) < _MOSTLY_NOISE * seen.var():
        return problem, 0.0
    return tamer, float(np.mean(weights * (Y**2 - clipped**2)[:, 0]))
