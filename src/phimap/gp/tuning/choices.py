"""Choosing the form of the model: its kernel, its input map and its scales.

The search starts from the simplest model. Each addition must gain more than its parameters would
by chance, and enough to be worth its time.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from phimap.compute.neighbours import Index
from phimap.gp.input_map import range_scaled, with_directions, with_warp
from phimap.gp.settings import Given
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.directions import ridge_directions, steepest_directions
from phimap.gp.tuning.parts import faded, tries_parts, with_columns, with_constant
from phimap.gp.tuning.rules import find_rules
from phimap.gp.tuning.search import MOST_ROWS_WHOLE, Problem, Sample, Stage, Trial
from phimap.gp.tuning.series import choose_series
from phimap.kernels.objects import is_object
from phimap.kernels.stationary import ORDERS

# More and larger blocks give steadier settings, at a time in step with blocks · rows³.
QUICK = Stage(6, 150, 200, whole_up_to=300, tolerance=5e-3)
ROUGH = Stage(8, 100, 200, whole_up_to=600, tolerance=3e-3)
CHOICES = Stage(24, 170, 256, whole_up_to=600, tolerance=1e-3)
DIRECTIONS = Stage(48, 216, 288, whole_up_to=1000, tolerance=0)
FINAL = Stage(48, 216, 288, whole_up_to=MOST_ROWS_WHOLE, tolerance=1e-3)

# Each of these gives up a choice on wide tables, for time that grows with the columns' square.
_MOST_OWN_SCALES = 2000
_MOST_COLUMN_TESTS = 64
_MOST_COLUMNS_TO_COMBINE = 64
_MOST_PARAMETERS_TO_DOUBLE = 128

# Rows a column. A direction is d parameters fitted outside the likelihood: with fewer rows it
# fits their noise, and a higher limit leaves oblique targets without it.
_ROWS_FOR_RIDGE, _ROWS_FOR_STEEPEST = 30, 100
_COLUMNS_OF_A_MAP = 2
# Rows a column, and near rows' squared error over far ones'. Past both, parts are not tried: time
# and the kernel's long range, against a small gain on a large and noisy table.
_ROWS_TO_BE_DENSE, _NEAR_SHARE = 250, 0.7
# Fewer rows can show no rule that chance would not.
_ROWS_FOR_RULES = 150
# Rows a column, below which each column is tested: above, chance fits too little to repay tests.
_ROWS_TO_SKIP_COLUMN_TESTS = 30
# The share of the variance left, above which more starts are tried: time against a missed optimum.
_UNEXPLAINED = 0.9
# Above this share, parts are tried before the other choices.
_NOISY = 0.5
# Below this share, a rough kernel has imitated a smooth one by long scales, and a smoother one
# needs another start. A higher limit costs time.
_NOISELESS = 1e-2
# With so few columns, priors keep the scales sound, and dropping one only hides the doubt.
_FEW_COLUMNS = 10
# The penalty of a parameter, in nats: twice Akaike's, which trades small gains for fewer flukes.
_NATS_A_PARAMETER = 2.0

# What a choice must gain, in nats a row: accuracy against the time that it adds to later steps.
_GAIN_FOR_KERNEL = 0.001
_GAIN_FOR_WARP = 0.002
_GAIN_FOR_PARTS = 0.002
_GAIN_FOR_RULES = _GAIN_FOR_TERM = 0.01
_GAIN_FOR_DIRECTIONS = 0.015
_GAIN_FOR_MORE_DIRECTIONS = 0.1
# In nats. Few rows cannot show that parts are needed, and their error bars are wrong without.
_BENEFIT_OF_DOUBT = 4.0


def choose(problem: Problem, candidate: Candidate, given: Given) -> Candidate:
    """Settle the form of the model, and bring its parameters near their optimum."""
    if given.time is not None:
        sample, best = choose_series(problem, candidate, given, CHOICES)
        is_open = given.is_auto and problem.rows.X.shape[1] > 1
        return (_other_kernels(sample, best) if is_open else best).candidate
    if is_object(given.kernel) or given.length_scale is not None:
        return _kernel_only(problem.sample(candidate, CHOICES), candidate, given)

    X, sample = problem.rows.X, problem.sample(candidate, ROUGH)
    starts = [candidate]
    if given.is_auto and X.shape[1] > 1 and not _has_lines(candidate):
        alike = replace(candidate, inputs=range_scaled(X))
        starts.append(alike if candidate.parts.fade is None else faded(alike, X))
    starts = [start.shortened(times) for start in starts for times in (1, 4, 16, 64)]
    shared, score = sample.improve(sample.likeliest(starts), 6)
    if X.shape[1] > _MOST_OWN_SCALES:
        return _kernel_only(problem.sample(shared, CHOICES), shared, given)
    # Where one shared scale sees only noise, its optimum is anywhere: it may be so long or so short
    # that no column has a gradient. Look for the few columns that matter from moderate scales too.
    sees_only_noise = score.squared_error > _UNEXPLAINED * sample.near_variance
    starts = [shared, *starts[:2]] if sees_only_noise else [shared]
    trials = [sample.improve(start.with_own_scales(), 6) for start in starts]
    separate, score = min(trials, key=lambda trial: trial.score.loss)
    is_sampled = len(sample.members) > 1 and not problem.non_normal
    if (
        is_sampled
        and problem.has_priors
        and score.squared_error > _UNEXPLAINED * sample.near_variance
    ):
        # The prior holds the scales together, which can hide a pure interaction of a few columns.
        free = replace(problem, has_priors=False).sample(candidate, ROUGH)
        trials = [free.improve(start.with_own_scales(), 6) for start in starts[1:]]
        found = min(trials, key=lambda trial: trial.score.loss, default=None)
        if found and found.score.squared_error < free.near_variance / 2:
            separate = found.candidate

    sample = problem.sample(separate, CHOICES)
    best = sample.improve(separate, 7)
    if not given.is_auto:
        return best.candidate
    attempts: list[Callable[[Sample, Trial], Trial]] = [
        partial(_fewer_scales, shared=shared),
        _warped,
        _combined_columns,
        _other_kernels,
    ]
    if _has_lines(candidate):  # a line that was asked for is in the columns as given
        attempts.remove(_warped)
    # Blocks flatter parts, which could stand in for a second term that does far better. But on a
    # small and noisy table it is the second term that would stand in for them.
    parts = [partial(_parts, given=given)] if tries_parts(given, X) else []
    is_noisy = best.score.squared_error > _NOISY * sample.near_variance
    if len(sample.members) == 1 or (is_noisy and not _is_dense(sample)):
        attempts[-2:-2], parts = parts, []
    if given.signal_variance is None:
        attempts.append(_second_term)
    attempts += parts
    for attempt in problem.engine.track(attempts, "Tuning", len(attempts)):
        best = attempt(sample, best)
    return best.candidate


def first_guess(problem: Problem, candidate: Candidate, given: Given) -> tuple[Sample, Trial]:
    """Give a fair model in a small part of `choose`'s time, and the sample of its score."""
    if given.time is not None:
        return choose_series(problem, candidate, given, QUICK)
    X, sample = problem.rows.X, problem.sample(candidate, QUICK)
    if tries_parts(given, X):
        candidate = with_constant(with_columns(candidate, X, 0.1), X, given)
    if not is_object(given.kernel) and given.length_scale is None:
        candidate = sample.likeliest([candidate.shortened(times) for times in (1, 4, 16)])
        if X.shape[1] <= _MOST_COLUMN_TESTS:
            candidate = candidate.with_own_scales()
    return sample, sample.improve(candidate, 6)


def _is_dense(sample: Sample) -> bool:
    n, d = sample.problem.rows.X.shape
    return len(sample.members) > 1 and n >= _ROWS_TO_BE_DENSE * d


def _has_lines(candidate: Candidate) -> bool:
    return "linear" in candidate.parameters


def _kernel_only(sample: Sample, candidate: Candidate, given: Given) -> Candidate:
    """Tune a candidate whose form may change in nothing but the kind of kernel."""
    best = sample.improve(candidate, 20)
    return (_other_kernels(sample, best) if given.is_auto else best).candidate


def _better_of(
    sample: Sample, best: Trial, new: Candidate, steps: int, gain: float, uncounted: float = 0
) -> Trial:
    """Take `new` if it pays for its parameters, `uncounted` ones too, and `gain` nats a row."""
    added = new.n_free - best.candidate.n_free + uncounted
    penalty = max(_NATS_A_PARAMETER * (1 + added), gain * sample.size)
    trial = sample.improve(new, steps, best.score.loss - penalty / 2)
    return trial if sample.gain(best, trial) > penalty else best


def _fewer_scales(sample: Sample, best: Trial, shared: Candidate) -> Trial:
    """Drop columns that fit only by chance, or go back to one scale for all."""
    candidate, d = best.candidate, best.candidate.inputs.width
    if d == 1:
        return best
    penalty, used = _NATS_A_PARAMETER, np.flatnonzero(best.information("stretch") > 0.01)
    if d <= _FEW_COLUMNS and sample.members.size < _ROWS_TO_SKIP_COLUMN_TESTS * d:
        return best
    if sample.members.size < _ROWS_TO_SKIP_COLUMN_TESTS * d:
        penalty = 1 + np.log(d)  # the best of d useless columns gains about log d
        loss, weakest_first = best.score.loss, used[np.argsort(candidate.stretch.log[0, used])]
        for columns in np.array_split(weakest_first, np.clip(len(used), 1, _MOST_COLUMN_TESTS)):
            without = candidate.without(columns)
            if (new_loss := sample.rate(without).loss) < loss + penalty * len(columns):
                candidate, loss, used = without, new_loss, np.setdiff1d(used, columns)
        best = sample.improve(candidate.without(np.setdiff1d(np.arange(d), used)), 6)
    penalty *= max(len(used), 1)
    simple = sample.improve(shared, 6, best.score.loss + 2 * penalty + 0.05 * sample.size)
    # Among columns of one kind, separate scales can raise the likelihood and still predict worse.
    predicts_better = best.score.squared_error < simple.score.squared_error
    return best if predicts_better and sample.gain(simple, best) > penalty else simple


def _warped(sample: Sample, best: Trial) -> Trial:
    inputs = with_warp(best.candidate.inputs, sample.problem.rows.X)
    if inputs is None:
        return best
    warped = replace(best.candidate, inputs=inputs)
    if warped.parts.fade is not None:
        warped = faded(warped, sample.problem.rows.X)
    return _better_of(sample, best, warped, 4, _GAIN_FOR_WARP, uncounted=1)


def _combined_columns(sample: Sample, best: Trial) -> Trial:
    """Try more columns: a linear model's prediction, and the model's own steepest directions."""
    rows = sample.problem.rows
    n, d = rows.X.shape
    if not 1 < d <= _MOST_COLUMNS_TO_COMBINE or n < _ROWS_FOR_RIDGE * d:
        return best

    def steepest(candidate: Candidate) -> np.ndarray:
        blocks = sample.problem.sample(candidate, DIRECTIONS).blocks(candidate)
        return steepest_directions(candidate, blocks, min(3, d - 1), sample.problem.engine)

    def widened(trial: Trial, directions: np.ndarray) -> Trial:
        old = trial.candidate
        inputs = with_directions(old.inputs, directions, rows.X)
        stretch = 0.7 * (old.inputs(rows.X) @ directions).std(axis=0) + 1e-300
        wider = old.shortened(0.8).with_more_columns(inputs, stretch)
        uncounted = directions.shape[1] * d / 2
        return _better_of(sample, trial, wider, 4, _GAIN_FOR_DIRECTIONS, uncounted)

    new, linear = best, ridge_directions(best.candidate, rows)
    if n >= _ROWS_FOR_STEEPEST * d:
        new = widened(best, np.hstack([linear, steepest(best.candidate)]))
    if new is best and linear.size:
        return widened(best, linear)
    # After a large gain the model sees better, and finds better directions still.
    if sample.gain(best, new) > _GAIN_FOR_MORE_DIRECTIONS * sample.size:
        return widened(new, steepest(new.candidate))
    return new


def _parts(sample: Sample, best: Trial, given: Given) -> Trial:
    """Try parts, unless the rows are many, and near ones or a second term leave them no work.

    They would still seem to gain, since blocks share nothing else. But the whole model has its
    landmarks for that, and parts would take the kernel's long range, which fills holes.
    """
    near_rows_tell = best.score.squared_error < _NEAR_SHARE * best.score.far_error
    if _is_dense(sample) and (near_rows_tell or best.candidate.named_kernel().n_terms > 1):
        return best
    return _rules(sample, _column_parts(sample, best, given))


def _column_parts(sample: Sample, best: Trial, given: Given) -> Trial:
    """Try the parts that take each column on its own. Their priors pay for their variances."""
    X, candidate = sample.problem.rows.X, best.candidate
    unit = 1 / best.score.variances.mean() if sample.problem.rescale else 1
    wider = with_constant(with_columns(candidate, X, 0.1 * unit), X, given)
    penalty = _GAIN_FOR_PARTS * sample.size - _BENEFIT_OF_DOUBT
    trial = sample.improve(wider, 6, best.score.loss - penalty / 2)
    return trial if sample.gain(best, trial) > penalty else best


def _rules(sample: Sample, best: Trial) -> Trial:
    """Try rules, for the steps and the sharp interactions that a smooth kernel blurs."""
    is_suited = sample.members.size >= _ROWS_FOR_RULES and best.score.squared_error > _NOISELESS
    # In one or two columns the kernel can draw a step itself, and rules only roughen a slope.
    is_suited = is_suited and sample.problem.rows.X.shape[1] > _COLUMNS_OF_A_MAP
    if not (found := is_suited and find_rules(sample, best)):
        return best
    rules, chance = found
    unit = 1 / best.score.variances.mean() if sample.problem.rescale else 1
    wider = faded(best.candidate, sample.problem.rows.X).with_part(rules, 0.1 * unit)
    return _better_of(sample, best, wider, 5, _GAIN_FOR_RULES, chance / 2 / _NATS_A_PARAMETER)


def _other_kernels(sample: Sample, best: Trial, *, rougher: bool = True) -> Trial:
    """Walk towards smoother kernels while that gains, or else towards rougher ones."""
    names, start = list(ORDERS), best
    at = names.index(start.candidate.kernel)
    for way in (names[at + 1 :], names[:at][::-1] if rougher else []):
        for name in way:
            within_reach = best.score.loss + 0.01 * sample.size
            other = replace(best.candidate, kernel=name)
            if best.score.squared_error < _NOISELESS:
                other = sample.likeliest([other.shortened(times) for times in (1, 3, 9, 27)])
            trial = sample.improve(other, 3, within_reach)
            if sample.gain(best, trial) <= max(_GAIN_FOR_KERNEL * sample.size, _NATS_A_PARAMETER):
                break
            # A few large errors can favour a smoother kernel, which is the riskier one.
            if names.index(name) > at and trial.score.loss > best.score.loss:
                break
            best = trial
        if best is not start:
            break
    return best


def _second_term(sample: Sample, best: Trial) -> Trial:
    """Try a second term at shorter scales, where one term can only call the detail noise."""
    candidate, X = best.candidate, sample.problem.rows.X
    if candidate.n_free > _MOST_PARAMETERS_TO_DOUBLE or len(X) < 20:
        return best
    # A rough map has detail at every scale. Two terms would follow the shortest and the longest,
    # which are those that blocks show, and lose those between, which fill its holes.
    if (candidate.kernel, X.shape[1]) == ("matern12", _COLUMNS_OF_A_MAP):
        return best
    gaps, metric = [], candidate.metric(X)
    for members, is_near in zip(sample.members[:8], sample.is_near, strict=False):
        z = candidate.inputs(X[members[is_near]]) * metric
        gaps.append(np.linalg.norm(z[Index.of(z).nearest(z, 9)[:, -1]] - z, axis=1))
    spacing = max(np.median(np.concatenate(gaps)), 1e-9)

    unexplained, quieter = best.score.low_variance, candidate.with_noise(candidate.noise / 2)
    starts = [quieter.with_second_term(unexplained / 2, max(2, s / spacing)) for s in (1, 0.1)]
    starts.append(candidate.with_second_term(unexplained / 2, 4))
    # The detail may also lie in columns along which the first term hardly varies.
    alike = [quieter.with_second_term(unexplained / 2, 2, stretch) for stretch in (2, 0.6)]
    paid = len(candidate.stretch.moves) / 2  # by the scales' prior
    two = _better_of(sample, best, sample.race([starts, alike], 3), 9, _GAIN_FOR_TERM, -paid)
    if two is best:
        return best
    two = _other_kernels(sample, two, rougher=False)
    # So many more scales can fit a sample's few odd rows: they must gain on other blocks too.
    fresh = sample.problem.sample(candidate, CHOICES)
    gain = fresh.gain(fresh.improve(candidate, 0), fresh.improve(two.candidate, 0))
    return two if gain > 0 else best
