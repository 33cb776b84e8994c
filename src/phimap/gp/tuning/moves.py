"""The changes to a form that can win by far. Each proposes challengers to a contest."""

from dataclasses import replace

import numpy as np

from phimap.gp.input_map import with_directions, with_warp
from phimap.gp.settings import Given
from phimap.gp.tuning.budget import BUDGET
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.contest import Contest
from phimap.gp.tuning.directions import ridge_direction, steepest_directions
from phimap.gp.tuning.forms import ROUGH, SMOOTH
from phimap.gp.tuning.judge import DOUBT
from phimap.gp.tuning.parts import faded, with_columns, with_constant
from phimap.gp.tuning.rules import find_rules
from phimap.kernels.stationary import ORDERS

# The bar for a change that is safer than what it replaces. It is taken unless it clearly loses.
_UNLESS_WORSE = -DOUBT


def warp(contest: Contest) -> None:
    """Take logarithms of skewed columns, which also tames their odd values in new rows."""
    X, best = contest.sample.problem.rows.X, contest.candidate
    if (inputs := with_warp(best.inputs, X)) is not None:
        warped = replace(best, inputs=inputs)
        contest.challenge(warped if best.parts.fade is None else faded(warped, X), 0, _UNLESS_WORSE)


def add_ridge(contest: Contest) -> None:
    """Add a ridge regression's prediction as a column."""
    rows, best = contest.sample.problem.rows, contest.candidate
    if rows.X.shape[1] > 1 == rows.Y.shape[1]:
        inputs = with_directions(best.inputs, ridge_direction(best, rows), rows.X)
        wider = best.with_more_columns(inputs, np.full((1, 1), 0.5))
        contest.challenge(wider, rows.X.shape[1], -DOUBT / 2)


def roughen(contest: Contest) -> None:
    """Give up smoothness, for a function that has detail at every scale."""
    rough = replace(contest.candidate, kernel=(ROUGH,) * len(contest.candidate.kernel))
    contest.challenge(
        contest.sample.likeliest([rough.shortened(times) for times in (1, 0.2, 0.04)])
    )


def smoothen(contest: Contest) -> None:
    """Make every term smoother by one step, for as long as that wins."""
    names = list(ORDERS)
    while set((best := contest.candidate).kernel) != {names[-1]}:
        kinds = tuple(names[min(names.index(name) + 1, len(names) - 1)] for name in best.kernel)
        # A rough kernel imitates a smooth function by long scales, which a smooth one must undo.
        starts = [replace(best, kernel=kinds).shortened(times) for times in (1, 3, 9)]
        if contest.challenge(contest.sample.likeliest(starts), 2) <= DOUBT:
            return


def free_scales(contest: Contest) -> None:
    """Tune the terms' length scales together, on what the parts now leave to them."""
    best = contest.candidate
    if best.is_held and len(best.inputs.scaling.scale) <= BUDGET.columns_tuned_jointly:
        # A scale that has run off to infinity has no gradient, so it starts from nearer in.
        log = np.maximum(best.stretch.log, np.median(best.stretch.log, axis=1, keepdims=True) - 2)
        free = best.with_parameters(stretch=best.stretch.at(log)).released()
        contest.challenge(free, log.size / 2, steps=6)


def seek_detail(contest: Contest, smooth: Candidate) -> None:
    """Give the smooth form a second term at short scales."""
    if len(smooth.inputs.scaling.scale) > BUDGET.columns_tuned_jointly:
        return
    # What passed for noise may be detail, in the columns that matter already or in the others.
    quieter, own = smooth.with_noise(smooth.noise / 2), smooth.stretch.value
    shorter = 16 * own, 128 * own, np.maximum(own, 0.6), np.maximum(own, 2)
    starts = [quieter.with_term(SMOOTH, quieter.noise, stretch) for stretch in shorter]
    # Or the one term has followed the detail, and missed a slow trend.
    starts.append(smooth.shortened(1 / 16).with_term(SMOOTH, 0.01, 2 * own))
    contest.challenge(contest.sample.likeliest(starts), own.size, steps=8)


def drop_term(contest: Contest) -> None:
    """Drop a term that the rows have no use for, which makes every later step faster."""
    best = contest.candidate
    if len(best.kernel) == 2:
        single = contest.sample.likeliest([best.only_term(i) for i in range(2)])
        # Akaike's criterion: the term must gain a nat for each value that it fits.
        target = contest.best.score.loss + best.n_free - single.n_free
        if (trial := contest.sample.improve(single, target=target)).score.loss < target:
            contest.accept(trial)


def add_directions(contest: Contest) -> None:
    """Add the combinations of columns along which the mean is steepest, as more columns."""
    problem, sample = contest.sample.problem, contest.sample
    X, d = problem.rows.X, problem.rows.X.shape[1]
    for _ in range(2 if 1 < d <= BUDGET.columns_tuned_jointly else 0):
        best, metric = contest.candidate, contest.candidate.metric(X)
        found = steepest_directions(sample, best, metric, min(3, d - 1))
        # Each term starts with about the steepness that it already has along each direction.
        steepness = np.sqrt((best.stretch.value / metric) ** 2 @ (found / metric[:, None]) ** 2)
        stretch = 0.7 * steepness * (best.inputs(sample.rows.X) @ found).std(axis=0) + 1e-300
        inputs = with_directions(best.inputs, found, X)
        wider = best.released().shortened(0.8).with_more_columns(inputs, stretch)
        # After a large gain the model's gradients are truer, and may show better directions still.
        if contest.challenge(wider, found.shape[1] * d) < 2 * DOUBT:
            return
        sample = problem.sample(contest.candidate, BUDGET.final)


def add_parts(contest: Contest, given: Given) -> None:
    """Add each column's own effect, and then rules, unless a large table has no use for them."""
    X, best, variance = (
        contest.sample.problem.rows.X,
        contest.candidate,
        0.1 / contest.best.multiple,
    )
    wider = with_constant(with_columns(best, X, variance), X, given)
    price = BUDGET.price_of_parts(len(X)) * contest.judge.sample.size
    if price > 1 and contest.margin(contest.judge.losses(wider), price) < _UNLESS_WORSE:
        return
    contest.accept(contest.sample.improve(wider.held() if best.is_held else wider))
    # The rules have already passed a test against chance.
    if rules := find_rules(contest.sample, contest.best):
        contest.challenge(contest.candidate.with_part(rules, 0.1 / contest.best.multiple))
    free_scales(contest)
