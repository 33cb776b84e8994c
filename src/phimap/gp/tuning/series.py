"""The form of a model with ``time``.

Its parts are a line, slow bends and each season's harmonics. Its kernel has two terms: one in the
other columns, the seasons' phases and slow time, by which a season drifts and interacts; and a
rough level in time alone.
"""

from dataclasses import replace

import numpy as np

from phimap.data.frames import local_days
from phimap.features.parts.columns import Constant, Lines
from phimap.features.parts.series import Bends, Season
from phimap.gp.rows import Rows
from phimap.gp.settings import Given
from phimap.gp.tuning.budget import Stage
from phimap.gp.tuning.candidates import STRETCH_BOUNDS, WEIGHT_BOUNDS, Candidate
from phimap.gp.tuning.parameters import FIXED, Parameter
from phimap.gp.tuning.parts import tries_parts, with_columns, with_trend
from phimap.gp.tuning.periods import Proposal, propose_periods
from phimap.gp.tuning.samples import Problem, Sample, Trial

# Typical values for standardised targets and times, and the deviations of their logarithms. A
# short series easily passes off its level's wandering as a bend, and would follow it for ever.
_SLOPE, _BENDS = (0.3, 1.5), (0.01, 1.0)
_DRIFT_VARIANCE, _LEVEL_VARIANCE, _SEASON_VARIANCE = (0.05, 1.5), (0.1, 1.5), 0.3
_DRIFT_STRETCH, _LEVEL_STRETCH, _PHASE_STRETCH = (0.5, 1.0), (2.0, 1.5), (1.0, 1.0)
_COLUMN_STRETCH = (0.5, 1.5)
_STEPS = 10


def choose_series(
    problem: Problem, plain: Candidate, given: Given, stage: Stage
) -> tuple[Sample, Trial]:
    """Tune the model with all proposed seasons, and drop those that gain no more than chance."""
    assert given.time is not None
    X, y = problem.rows.X, _less_other_columns(problem.rows, given.time)
    seasons = propose_periods(
        local_days(X[:, given.time], given.zone), y, given.periods, is_date=given.is_date
    )

    def tuned(seasons: list[Proposal], target: float = np.inf) -> Trial:
        return sample.improve(
            with_bends_for(sample, _candidate(problem, plain, given, seasons)), _STEPS, target
        )

    sample = problem.sample(_candidate(problem, plain, given, seasons), stage)
    best = tuned(seasons)
    for season in seasons[::-1] if given.periods is None else ():
        others, bar = (
            [each for each in seasons if each is not season],
            best.score.loss + season.chance,
        )
        if (trial := tuned(others, bar + 0.05 * sample.size)).score.loss < bar:
            seasons, best = others, trial
    if len(problem.rows) > stage.whole_up_to:  # only now is it known which rows are near
        sample = problem.sample(best.candidate, stage)
        best = sample.improve(best.candidate, _STEPS // 2)
    return sample, best


def with_bends_for(sample: Sample, candidate: Candidate) -> Candidate:
    """Let the bends' variance move only if the sample is the whole series.

    Separate blocks share no level, so they would take its wandering for bends.
    """
    bends = candidate.parameters["bends"]
    ties = None if len(sample.members) == 1 else FIXED
    return candidate.with_parameters(bends=Parameter.of(bends.log, WEIGHT_BOUNDS, ties))


def _less_other_columns(rows: Rows, time: int) -> np.ndarray:
    """Give the first target less the other columns' lines, fitted to changes between rows."""
    others, y = np.delete(rows.X, time, axis=1), rows.Y[:, 0]
    if not 0 < 10 * others.shape[1] < len(y):
        return y
    order = np.argsort(rows.X[:, time], stable=True)[-20_000:]
    changes = np.diff(others[order], axis=0)
    scale = np.abs(changes).max(axis=0) + 1e-300
    slopes = np.linalg.lstsq(changes / scale, np.diff(y[order]), rcond=1e-6)[0] / scale
    return y - (others - others[0]) @ slopes


def _candidate(
    problem: Problem, plain: Candidate, given: Given, seasons: list[Proposal]
) -> Candidate:
    """Give the start of tuning for these seasons, from one that knows nothing of time."""
    X, time = problem.rows.X, given.time
    assert time is not None
    d, k = X.shape[1], len(seasons)
    inputs = replace(
        plain.inputs, time=time, cycles=tuple(each.period for each in seasons), zone=given.zone
    )

    # For each term and column: the typical inverse scale, and the deviation of its logarithm.
    stretch = np.tile([np.exp(STRETCH_BOUNDS[0]), 1.0], (2, d + 2 * k, 1))
    stretch[0, :d] = _COLUMN_STRETCH[0] / np.sqrt(d), _COLUMN_STRETCH[1]
    stretch[0, time], stretch[0, d:], stretch[1, time] = (
        _DRIFT_STRETCH,
        _PHASE_STRETCH,
        _LEVEL_STRETCH,
    )
    ties = np.full((2, d + 2 * k), FIXED)
    ties[0], ties[1, time] = np.r_[: d + k, d : d + k], d + k
    weights = np.array([_DRIFT_VARIANCE if d == 1 else (0.2, 1.5), _LEVEL_VARIANCE])
    unit = weights[0, 0] if problem.rescale else 1.0  # the first term's variance is then implied
    parameters = {
        "noise": plain.parameters["noise"].at(plain.parameters["noise"].log - np.log(3 * unit)),
        "weights": Parameter.of(
            np.log(weights[:, 0] / unit), WEIGHT_BOUNDS, [FIXED if problem.rescale else 0, 1]
        ),
        "stretch": Parameter.of(np.log(stretch[..., 0]), STRETCH_BOUNDS, ties),
    }
    priors = {"weights": weights, "stretch": stretch, "slope": [_SLOPE], "bends": [_BENDS]}
    candidate = Candidate(
        inputs,
        ("matern12" if given.is_auto else given.kernel,) * 2,
        parameters,
        plain.unit,
        carried=plain.carried,
        n_rows=plain.n_rows,
        priors={name: np.array(each).reshape(-1, 2) for name, each in priors.items()},
    )
    some = X[np.r_[: len(X) : -(-len(X) // 4096), X[:, time].argmin(), X[:, time].argmax()]]
    u, candidate = inputs(some), with_trend(candidate, some, given)
    if given.prior_mean is None:
        candidate = candidate.with_part(Constant(False), 0.5 / unit)
    candidate = candidate.with_part(
        Lines.of("slope", u, np.array([time]), fades=False), _SLOPE[0] / unit
    )
    candidate = candidate.with_part(Bends.of(u, time), _BENDS[0] / unit)
    for period, harmonics, _ in seasons:
        season = Season(time, period, inputs.radians(period / harmonics))
        candidate = candidate.with_part(season, _SEASON_VARIANCE / unit)
    return with_columns(candidate, X, 0.05 / unit) if d > 1 and tries_parts(given, X) else candidate
