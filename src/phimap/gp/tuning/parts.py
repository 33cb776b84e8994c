"""Which parts of φ a candidate has from the start, and which it may try."""

from dataclasses import replace

import numpy as np

from phimap.features.parts.base import Fade
from phimap.features.parts.columns import Constant, Curves, Lines
from phimap.gp.settings import Given
from phimap.gp.tuning.budget import BUDGET
from phimap.gp.tuning.candidates import Candidate

# With fewer steps a curve is nearly a line. Detail that needs more is left to the kernel.
_FEWEST_STEPS, _MOST_STEPS, _STEPS_IN_ALL = 4, 12, 256
_ROWS_A_STEP = 4
_ROWS_FOR_QUANTILES = 8192


def tries_parts(given: Given, X: np.ndarray) -> bool:
    """Say whether parts may be added that the user has not asked for."""
    is_auto = given.trend is not None and not given.has_trend
    is_open = given.is_open and given.signal_variance is None
    return is_auto and is_open and X.shape[1] <= BUDGET.columns_with_parts


def with_trend(candidate: Candidate, X: np.ndarray, given: Given) -> Candidate:
    """Add the trend that the user asked for, if any. It goes on for ever."""
    if not given.has_trend:
        return candidate
    u = candidate.part_columns(X)
    name, used = "linear", np.flatnonzero(np.arange(X.shape[1]) != candidate.inputs.time)
    if candidate.carried is not None:
        name, used = "transformer", np.arange(candidate.inputs.width - u.shape[1], 0)
    if len(used):
        candidate = candidate.with_part(Lines.of(name, u, used, fades=False), 1.0)
    return candidate if given.prior_mean is not None else candidate.with_part(Constant(False), 0.5)


def with_constant(candidate: Candidate, X: np.ndarray, given: Given) -> Candidate:
    """Let the rows move the prior mean where they lie, unless it is given or is learned already."""
    if given.prior_mean is not None or "constant" in candidate.parameters:
        return candidate
    return faded(candidate, X).with_part(Constant(True), 0.5)


def faded(candidate: Candidate, X: np.ndarray) -> Candidate:
    """Give a candidate the window of these rows."""
    fade = Fade.around(candidate.inputs(X)[:, : X.shape[1]], but=candidate.inputs.time)
    return replace(candidate, parts=replace(candidate.parts, fade=fade))


def with_columns(candidate: Candidate, X: np.ndarray, variance: float) -> Candidate:
    """Add an effect for each column of two values, and a line and a curve for each other."""
    u = candidate.inputs(X[:: -(-len(X) // _ROWS_FOR_QUANTILES)])[:, : X.shape[1]]
    n_values = 1 + np.count_nonzero(np.diff(np.sort(u, axis=0), axis=0), axis=0)
    if candidate.inputs.time is not None:
        n_values[candidate.inputs.time] = 0
    indicators, numbers = np.flatnonzero(n_values == 2), np.flatnonzero(n_values > 2)
    candidate = faded(candidate, X)
    if len(indicators):
        candidate = candidate.with_part(Lines.of_indicators(u, indicators), variance)
    if len(numbers):
        candidate = candidate.with_part(Lines.of("linear", u, numbers, fades=True), variance)
        budget = min(len(X) // _ROWS_A_STEP, _STEPS_IN_ALL)
        if budget >= _FEWEST_STEPS * min(len(numbers), _STEPS_IN_ALL // _FEWEST_STEPS):
            # Where not all can have one, curves go to the columns that the kernel leans on.
            order = np.argsort(-candidate.stretch.log[0, numbers], stable=True)
            curved = np.sort(numbers[order[: budget // _FEWEST_STEPS]])
            n_steps = min(budget // len(curved), _MOST_STEPS)
            candidate = candidate.with_part(Curves.of(u, curved, n_steps), variance / 2)
    return candidate
