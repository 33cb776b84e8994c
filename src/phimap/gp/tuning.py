"""Choosing the kernel, the input map, the scales and the noise.

Tuning starts from the simplest model. Each addition must gain more than its parameters would by
chance, and enough to be worth its time.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.gp.candidates import Candidate
from phimap.gp.directions import ridge_directions, steepest_directions
from phimap.gp.factor import not_positive_definite
from phimap.gp.input_map import range_scaled, with_directions, with_warp
from phimap.gp.rows import Rows
from phimap.gp.search import Sample, Stage, Trial
from phimap.gp.settings import Given, Settings, first_candidate, settle, target_scaling
from phimap.kernels.objects import is_object
from phimap.kernels.stationary import ORDERS

_ROUGH = Stage(8, 100, 200, whole_up_to=600, tolerance=3e-3)
_CHOICES = Stage(24, 170, 256, whole_up_to=600, tolerance=1e-3)
_DIRECTIONS = Stage(64, 288, 384, whole_up_to=2000, tolerance=0)
_FINAL = Stage(48, 288, 384, whole_up_to=2000, tolerance=1e-3)

# Bounds on the time of tuning.
_MOST_TARGETS = 12
_MOST_OWN_SCALES = 2000
_MOST_COLUMN_TESTS = 64
_MOST_COLUMNS_TO_COMBINE = 64
_MOST_PARAMETERS_TO_DOUBLE = 128

# A direction is d parameters fitted outside the likelihood, so it needs so many rows a column.
_ROWS_FOR_RIDGE, _ROWS_FOR_STEEPEST = 30, 100
_ROWS_TO_HIDE_NONE = 400
_BLIND = 0.9  # the share of the variance that a model leaves, if it sees next to nothing
_NATS_A_PARAMETER = 2.0
_WORTH_A_TERM = 0.01  # nats a row
# No data can tell a noise below this share of its leave-one-out variance from none, and claiming
# none would make a repeated measurement's error bar absurd.
_LEAST_NOISE_SHARE = 0.01


def tune(
    rows: Rows,
    held: np.ndarray,
    given: Given,
    start: Candidate | None,
    rng: np.random.Generator,
    engine: Engine,
) -> Settings:
    """Learn what is not given; from a `start`, only the parameters.

    The `held` rows sit out the choices where rows are so few that the choices could fit them.
    Otherwise they take part: a rare kind of row among them may be all that shows a column's use.
    """
    targets = target_scaling(rows, given)
    if start is not None and not given.own_amplitudes:
        targets = replace(targets, scale=np.full_like(targets.scale, np.sqrt(start.unit)))
    candidate = start or first_candidate(rows, given, targets.scale[0] ** 2)
    rows = replace(rows, Y=targets(rows.Y))
    varying = np.flatnonzero(rows.Y.any(axis=0))
    # A target that never moves has next to no amplitude, unless one row is all there is to see.
    variances = np.full(
        len(targets.scale), 1e-12 if given.own_amplitudes and len(rows) > 1 else 1.0
    )

    if len(varying) and (candidate.n_free or given.is_auto):
        some = replace(rows, Y=rows.Y[:, varying[:: -(-len(varying) // _MOST_TARGETS)]])
        draw = partial(Sample.draw, rescale=given.own_amplitudes, rng=rng, engine=engine)
        if start is None:
            plenty = len(rows) >= _ROWS_TO_HIDE_NONE * rows.X.shape[1]
            candidate = _choose(some if plenty else some[~held], candidate, given, draw)
        candidate, score = draw(some, candidate, _FINAL).improve(
            candidate, 3 if start is None else 12
        )
        if not np.isfinite(score.loss):
            raise not_positive_definite()
        if given.white is None:
            least = _LEAST_NOISE_SHARE * score.low_variance * np.median(rows.weights)
            candidate = candidate.with_noise(max(candidate.noise, least))
        if given.own_amplitudes and len(score.variances) == len(varying):
            variances[varying] = score.variances
        elif given.own_amplitudes:
            variances[varying] = draw(rows, candidate, _FINAL).rate(candidate).variances[varying]
    return settle(candidate, rows.X, targets.center, targets.scale * np.sqrt(variances))


def _choose(rows: Rows, candidate: Candidate, given: Given, draw: partial[Sample]) -> Candidate:
    """Settle the form of the model, and bring its parameters near their optimum."""
    if is_object(given.kernel) or given.length_scale is not None:
        return _settled(draw(rows, candidate, _CHOICES), candidate, given)

    sample = draw(rows, candidate, _ROUGH)
    starts = [candidate]
    if given.is_auto and rows.X.shape[1] > 1:
        starts.append(replace(candidate, inputs=range_scaled(rows.X)))
    starts = [start.shortened(times) for start in starts for times in (1, 4, 16, 64)]
    shared, score = sample.improve(sample.likeliest(starts), 6)
    if rows.X.shape[1] > _MOST_OWN_SCALES:
        return _settled(draw(rows, shared, _CHOICES), shared, given)
    # Where one shared scale sees only noise, its optimum is anywhere: it may be so long or so short
    # that no column has a gradient. Look for the few columns that matter from moderate scales too.
    is_blind = score.squared_error > _BLIND * sample.near_variance
    starts = [shared, *starts[:2]] if is_blind else [shared]
    trials = [sample.improve(start.with_own_scales(), 6) for start in starts]
    separate = min(trials, key=lambda trial: trial.score.loss).candidate

    sample = draw(rows, separate, _CHOICES)
    best = sample.improve(separate, 7)
    if not given.is_auto:
        return best.candidate
    attempts: list[Callable[[Sample, Trial], Trial]] = [
        partial(_fewer_scales, shared=shared),
        partial(_warped, rows=rows),
        partial(_combined_columns, rows=rows, draw=draw),
        _other_kernels,
    ]
    if given.signal_variance is None:
        attempts.append(partial(_second_term, rows=rows, draw=draw))
    for attempt in sample.engine.track(attempts, "Tuning", len(attempts)):
        best = attempt(sample, best)
    return best.candidate


def _settled(sample: Sample, candidate: Candidate, given: Given) -> Candidate:
    """Tune a candidate whose form may change in nothing but the kind of kernel."""
    best = sample.improve(candidate, 20)
    return (_other_kernels(sample, best) if given.is_auto else best).candidate


def _challenge(
    sample: Sample,
    best: Trial,
    candidate: Candidate,
    steps: int = 6,
    hidden: float = 0,
    worth: float = 0.002,
) -> Trial:
    """Keep a challenger that pays for its parameters, `hidden` ones too, and `worth` nats a row."""
    added = candidate.n_free - best.candidate.n_free + hidden
    price = max(_NATS_A_PARAMETER * (1 + added), worth * sample.size)
    trial = sample.improve(candidate, steps, best.score.loss - price / 2)
    return trial if sample.gain(best, trial) > price else best


def _fewer_scales(sample: Sample, best: Trial, shared: Candidate) -> Trial:
    """Drop columns that fit only by chance, or go back to one scale for all."""
    candidate, d = best.candidate, best.candidate.inputs.width
    if d == 1:
        return best
    price = _NATS_A_PARAMETER
    alive = np.flatnonzero(best.score.curvature.diagonal()[-d:] > 0.01)
    if d > 2 and sum(len(rows) for rows, _ in sample.parts) < 30 * d:
        price = 1 + np.log(d)  # the best of d useless columns gains about log d
        loss, weakest_first = best.score.loss, alive[np.argsort(candidate.theta[2:][alive])]
        for columns in np.array_split(weakest_first, np.clip(len(alive), 1, _MOST_COLUMN_TESTS)):
            without = candidate.without(columns)
            if (new_loss := sample.rate(without).loss) < loss + price * len(columns):
                candidate, loss, alive = without, new_loss, np.setdiff1d(alive, columns)
        best = sample.improve(candidate.without(np.setdiff1d(np.arange(d), alive)), 6)
    price *= max(len(alive), 1)
    simple = sample.improve(shared, 6, best.score.loss + 2 * price + 0.05 * sample.size)
    # Among columns of one kind, separate scales can raise the likelihood and still predict worse.
    predicts_better = best.score.squared_error < simple.score.squared_error
    return best if predicts_better and sample.gain(simple, best) > price else simple


def _warped(sample: Sample, best: Trial, rows: Rows) -> Trial:
    inputs = with_warp(best.candidate.inputs, rows.X)
    if inputs is None:
        return best
    return _challenge(sample, best, replace(best.candidate, inputs=inputs), 4, hidden=1)


def _combined_columns(sample: Sample, best: Trial, rows: Rows, draw: partial[Sample]) -> Trial:
    """Try more columns: a linear model's prediction, and the model's own steepest directions."""
    n, d = rows.X.shape
    if not 1 < d <= _MOST_COLUMNS_TO_COMBINE or n < _ROWS_FOR_RIDGE * d:
        return best

    def steepest(candidate: Candidate) -> np.ndarray:
        blocks = draw(rows, candidate, _DIRECTIONS).blocks(candidate)
        return steepest_directions(candidate, blocks, min(3, d - 1), sample.engine)

    def challenge(directions: np.ndarray) -> Trial:
        old = best.candidate
        inputs = with_directions(old.inputs, directions, rows.X)
        stretch = 0.7 * (old.inputs(rows.X) @ directions).std(axis=0) + 1e-300
        wider = old.shortened(0.8).with_more_columns(inputs, stretch)
        return _challenge(sample, best, wider, 4, hidden=directions.shape[1] * d / 2, worth=0.015)

    before, linear = best, ridge_directions(best.candidate, rows)
    if n >= _ROWS_FOR_STEEPEST * d:
        best = challenge(np.hstack([linear, steepest(best.candidate)]))
    if best is before and linear.size:
        return challenge(linear)
    # After a large gain the model sees better, and finds better directions still.
    return (
        challenge(steepest(best.candidate))
        if sample.gain(before, best) > 0.1 * sample.size
        else best
    )


def _other_kernels(sample: Sample, best: Trial, *, rougher: bool = True) -> Trial:
    """Walk towards smoother kernels while that gains, or else towards rougher ones."""
    names, start = list(ORDERS), best
    at = names.index(start.candidate.kernel)
    for way in (names[at + 1 :], names[:at][::-1] if rougher else []):
        for name in way:
            within_reach = best.score.loss + 0.01 * sample.size
            trial = sample.improve(replace(best.candidate, kernel=name), 3, within_reach)
            if sample.gain(best, trial) <= 0.001 * sample.size:
                break
            best = trial
        if best is not start:
            break
    return best


def _second_term(sample: Sample, best: Trial, rows: Rows, draw: partial[Sample]) -> Trial:
    """Try a second term at shorter scales, where one term can only call the detail noise."""
    candidate = best.candidate
    if candidate.n_free > _MOST_PARAMETERS_TO_DOUBLE or len(rows) < 20:
        return best
    gaps = []
    for block in sample.blocks(candidate)[:8]:
        z = sample.engine.backend.to_numpy(block.z[: block.n_near]) * candidate.metric(rows.X)
        gaps.append(np.linalg.norm(z[Index.of(z).nearest(z, 9)[:, -1]] - z, axis=1))
    spacing = max(np.median(np.concatenate(gaps)), 1e-9)

    unexplained, quieter = best.score.low_variance, candidate.with_noise(candidate.noise / 2)
    starts = [quieter.with_second_term(unexplained / 2, max(2, s / spacing)) for s in (1, 0.1)]
    starts.append(candidate.with_second_term(unexplained / 2, 4))
    two = _challenge(sample, best, sample.likeliest(starts), 12, worth=_WORTH_A_TERM)
    if two is best:
        return best
    two = _other_kernels(sample, two, rougher=False)
    # So many more scales can fit a sample's few odd rows: they must gain on other blocks too.
    fresh = draw(rows, candidate, _FINAL)
    gain = fresh.gain(fresh.improve(candidate, 0), fresh.improve(two.candidate, 0))
    return two if gain > _WORTH_A_TERM * fresh.size else best
