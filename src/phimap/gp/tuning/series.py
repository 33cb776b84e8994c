"""The form of a model with ``time``, where the filter of `phimap.gp.series` does not suffice.

Its parts are a line, slow bends and each season's harmonics. Its kernel has two terms: one in the
other columns, the seasons' phases and slow time, by which a season drifts and interacts; and a
rough level in time alone.
"""

from dataclasses import replace

import numpy as np

from phimap.features.parts.base import Part
from phimap.features.parts.columns import Constant, Lines
from phimap.features.parts.series import Bends, Jumps, MonthEnds, Season
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.series.search import find_form
from phimap.gp.settings import Given
from phimap.gp.tuning.budget import Stage
from phimap.gp.tuning.candidates import STRETCH_BOUNDS, WEIGHT_BOUNDS, Candidate
from phimap.gp.tuning.parameters import FIXED, Parameter
from phimap.gp.tuning.parts import tries_parts, with_columns, with_trend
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
    """Tune the model with the seasons, jumps and calendar effects that the filter finds."""
    parts = find_form(problem.rows, given, NORMAL).best.form.parts if len(problem.rows) > 3 else ()
    sample = problem.sample(start := _candidate(problem, plain, given, parts), stage)
    best = sample.improve(with_bends_for(sample, start), _STEPS)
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


def _candidate(
    problem: Problem, plain: Candidate, given: Given, found: tuple[Part, ...]
) -> Candidate:
    """Give the start of tuning with some parts, from one that knows nothing of time."""
    X, time = problem.rows.X, given.time
    assert time is not None
    seasons = [part for part in found if isinstance(part, Season)]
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
    candidate = candidate.with_grouping(plain.grouping)
    some = X[np.r_[: len(X) : -(-len(X) // 4096), X[:, time].argmin(), X[:, time].argmax()]]
    u, candidate = inputs(some), with_trend(candidate, some, given)
    if given.prior_mean is None:
        candidate = candidate.with_part(Constant(False), 0.5 / unit)
    candidate = candidate.with_part(
        Lines.of("slope", u, np.array([time]), fades=False), _SLOPE[0] / unit
    )
    candidate = candidate.with_part(Bends.of(u, time), _BENDS[0] / unit)
    for part in found:
        if isinstance(part, Season | Jumps | MonthEnds):
            candidate = candidate.with_part(part, _SEASON_VARIANCE / unit)
    return with_columns(candidate, X, 0.05 / unit) if d > 1 and tries_parts(given, X) else candidate
