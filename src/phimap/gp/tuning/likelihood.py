"""``likelihood="auto"``: a quick fit under each that suits the targets, set before the judge."""

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.likelihoods.base import Latent, RegressorLikelihood
from phimap.gp.rows import Rows
from phimap.gp.settings import Given
from phimap.gp.tuning.budget import BUDGET
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.forms import shared_scale
from phimap.gp.tuning.judge import DOUBT, Judge, Losses
from phimap.gp.tuning.parts import tries_parts, with_columns, with_constant
from phimap.gp.tuning.samples import Problem
from phimap.gp.tuning.series import choose_series
from phimap.gp.tuning.tuner import Task, first_candidate, pose

# More rows would settle closer contests, whose outcome matters little, for a longer fit.
_MOST_ROWS = 1200


def choose_likelihood(
    rows: Rows,
    task: Task,
    options: list[RegressorLikelihood],
    rng: np.random.Generator,
    engine: Engine,
) -> RegressorLikelihood:
    """Give the first of the options, unless another predicts better beyond doubt."""
    if len(options) == 1:
        return options[0]
    if rows.sides.any():  # under the normal, an amount below a limit is soon far below 0
        options = sorted(options, key=lambda each: not each.is_logarithmic)
    rows = rows[np.sort(rng.permutation(len(rows))[:_MOST_ROWS])]
    seed, step, judge, losses = rng.integers(2**63), _resolution(rows.Y), None, []
    for likelihood in options:
        own = task._replace(likelihood=likelihood, start=None)
        problem, targets = pose(rows, own, np.random.default_rng(seed), engine)
        candidate = _quick_fit(
            problem, first_candidate(problem, own, targets.scale[0] ** 2), own.given
        )
        judge = judge.on(problem) if judge else Judge.of(problem, candidate, BUDGET.rough_judge)
        mean, variance, noise, _ = judge.predictions(candidate)
        seen, unit = rows[judge.sample.members.ravel()], targets.scale**2
        y, side = seen.Y, seen.sides[:, None]
        noise = noise / problem.typical_weight
        latent = Latent(targets.center + targets.scale * mean, unit * variance, unit * noise)
        # A step far below a target's own size would be lost to rounding.
        with np.errstate(all="ignore"):  # a lognormal's mean can overflow, and then it loses
            log_mass = likelihood.log_mass(y, np.maximum(step, 1e-6 * np.abs(y)), latent)
            if side.any():  # a censored row has no error to square
                each = -np.where(side, likelihood.log_beyond(y, side, latent), log_mass)[:, 0]
                losses.append(Losses(each, each))
            else:
                squares = (likelihood.moments(latent, True)[0] - y) ** 2
                losses.append(judge.combined(log_mass, squares))
    assert judge is not None
    best = int(np.argmin([np.nan_to_num(each.total.sum(), nan=np.inf) for each in losses]))
    return options[best if judge.margin(losses[0], losses[best]) > DOUBT / 2 else 0]


def _quick_fit(problem: Problem, first: Candidate, given: Given) -> Candidate:
    """Give a fair model in a small part of the search's time."""
    if given.time is not None:
        return choose_series(problem, first, given, BUDGET.rough)[1].candidate
    X, sample = problem.rows.X, problem.sample(first, BUDGET.rough)
    if given.length_scale is None and given.factors is None:
        first = shared_scale(sample, first, may_map=False).candidate
        first = first.released() if X.shape[1] <= BUDGET.columns_tuned_jointly else first
    if tries_parts(given, X):
        first = with_constant(with_columns(first, X, 0.1), X, given)
    return sample.improve(first).candidate


def _resolution(y: np.ndarray) -> float:
    """Give the step to which targets are rounded, so that densities and probabilities compare."""
    if (y == np.round(y)).all():
        return 1.0
    return max(np.diff(np.unique(y)).min(initial=np.abs(y).max()), 1e-6 * y.std())
