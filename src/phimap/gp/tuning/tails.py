"""Keeping a few huge targets of a noisy table from steering its settings.

One medical bill can hold half of a table's variance. The likelihood then chooses whatever scales
set that row apart, and calls the rest noiseless.
"""

from dataclasses import replace

import numpy as np

from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.choices import ROUGH
from phimap.gp.tuning.search import Problem

# In deviations, and as a quantile. Clipping more would flatten a real, rare effect.
_LIMIT, _QUANTILE = 4.0, 0.99
# The share of the variance that must stay unexplained. Below it, a peak may be the function's own.
_NOISY = 0.7


def winsorised(problem: Problem, candidate: Candidate) -> tuple[Problem, float]:
    """Give the problem with its extreme targets clipped, and the noise variance that this hides."""
    Y, weights = problem.rows.Y, problem.rows.weights
    limit = max(_LIMIT, np.quantile(np.abs(Y), _QUANTILE, method="higher"))
    clipped = np.clip(Y, -limit, limit)
    if Y.shape[1] > 1 or (clipped == Y).all():
        return problem, 0.0
    tamer = replace(problem, rows=replace(problem.rows, Y=clipped))
    sample = tamer.sample(candidate, ROUGH)
    if (
        sample.improve(candidate.with_own_scales(), 6).score.squared_error
        < _NOISY * sample.near_variance
    ):
        return problem, 0.0
    return tamer, float(np.mean(weights * (Y**2 - clipped**2)[:, 0]))
