"""``likelihood="auto"``: a quick fit under each that suits the targets, judged on rows left out."""

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.likelihoods.base import Latent, Quantity
from phimap.gp.likelihoods.propagation import as_beliefs
from phimap.gp.rows import Rows
from phimap.gp.tuning.choices import first_guess
from phimap.gp.tuning.tuner import Task, first_candidate, pose

# More rows would settle closer contests, whose outcome matters little, for a longer fit.
_MOST_ROWS = 1200
# What another likelihood must gain over the normal, in nats, and in nats a row.
_GAIN, _GAIN_A_ROW = 2.0, 0.01


def choose_likelihood(
    rows: Rows, task: Task, options: list[Quantity], rng: np.random.Generator, engine: Engine
) -> Quantity:
    """Give the first of the options, unless another predicts clearly better."""
    if len(options) == 1:
        return options[0]
    rows = rows[np.sort(rng.permutation(len(rows))[:_MOST_ROWS])]
    seed = rng.integers(2**63)  # the same blocks for all
    losses = [_loss(rows, task, each, np.random.default_rng(seed), engine) for each in options]
    losses[0] -= max(_GAIN / len(rows), _GAIN_A_ROW)
    return options[int(np.argmin(losses))]


def _loss(
    rows: Rows, task: Task, likelihood: Quantity, rng: np.random.Generator, engine: Engine
) -> float:
    """Give the log RMSE, since a lognormal's mean can explode, less the mean log probability."""
    task = task._replace(likelihood=likelihood, start=None)
    problem, targets = pose(rows, task, rng, engine)
    start = first_candidate(problem, task, targets.scale[0] ** 2)
    sample, (candidate, score) = first_guess(problem, start, task.given)
    if not score.left_out:
        return np.inf
    rows, multiple = rows[sample.members.ravel()], score.variances[0] if problem.rescale else 1
    mean, variance = as_beliefs(targets, score.left_out[0], multiple * score.left_out[1]).T[
        ..., None
    ]
    noise = candidate.noise * multiple * targets.scale[0] ** 2 / problem.typical_weight
    latent = Latent(mean, variance, np.full_like(mean, noise))
    with np.errstate(all="ignore"):
        errors = (likelihood.moments(latent, True)[0] - rows.Y)[:, 0] ** 2
        log_density = likelihood.log_mass(rows.Y, _resolution(rows.Y), latent)[:, 0]
        average = np.average([log_density, errors], axis=1, weights=rows.weights)
        return np.nan_to_num(np.log(average[1] + 1e-300) / 2 - average[0], nan=np.inf)


def _resolution(y: np.ndarray) -> float:
    """Give the step to which targets are rounded, so that densities and probabilities compare."""
    if (y == np.round(y)).all():
        return 1.0
    return max(np.diff(np.unique(y)).min(initial=np.abs(y).max()), 1e-6 * y.std())
