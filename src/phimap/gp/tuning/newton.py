"""Damped Newton steps within bounds, for a loss that brings its own curvature."""

from collections.abc import Callable

import numpy as np

from phimap.gp.tuning.marginal import Score

# In a log parameter. Longer steps cross plateaus sooner, and overshoot more often.
_LONGEST_STEP = 2.0


def minimise(
    objective: Callable[[np.ndarray], Score],
    bounds: np.ndarray,
    *,
    steps: int,
    tolerance: float,
    target: float = np.inf,
    large: float = np.inf,
) -> tuple[np.ndarray, Score]:
    """Descend from 0 until a step promises less than `tolerance`, or `target` is out of reach.

    A step that gains over `large` does not count: without noise, the optimum is many steps away.
    """
    x = np.zeros(len(bounds))
    now = objective(x)
    radius = _LONGEST_STEP
    secants: list[tuple[np.ndarray, np.ndarray]] = []
    while steps > 0 and np.isfinite(now.loss) and len(x):
        g, curvature = now.gradient, _corrected(now.curvature, secants[-2:])
        free = ~(((x <= bounds[:, 0]) & (g > 0)) | ((x >= bounds[:, 1]) & (g < 0)))
        # Damping each parameter by its own gradient bounds its step and vanishes at the optimum.
        damped = curvature + np.diag(np.abs(g) / radius + 1e-3 / radius**2)
        step = np.zeros_like(x)
        step[free] = -np.linalg.solve(damped[np.ix_(free, free)], g[free])
        promised = -g @ step - step @ curvature @ step / 2
        step = np.clip(step, -radius, radius)
        if radius == _LONGEST_STEP:
            jumps, gain = _score_test(now)
            step, promised = np.where(jumps > 0, jumps, step), promised + gain
        if promised < tolerance or now.loss - 5 * promised > target:
            break
        moved = np.clip(x + step, *bounds.T)
        step, then = moved - x, objective(moved)
        steps -= not then.loss < now.loss - large
        if then.loss < now.loss:
            secants.append((step, then.gradient - g))
            x, now, radius = moved, then, min(2 * radius, _LONGEST_STEP)
        else:
            radius = min(radius, np.abs(step).max() + 1e-6) / 3
    return x, now


def _score_test(now: Score) -> tuple[np.ndarray, float]:
    """Give jumps for log parameters too small to matter, where a score test wants them back.

    The gradient by such a logarithm vanishes, but the loss is quadratic in the parameter's square.
    """
    curvature = np.maximum(now.curvature.diagonal(), 1e-100)
    wanted = -now.gradient / np.sqrt(curvature)
    wanted[(curvature > 1) | (wanted < 2)] = 0
    return np.log1p(wanted / np.sqrt(curvature)) / 2, wanted @ wanted / 4


def _corrected(curvature: np.ndarray, secants: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Apply BFGS updates, for the data on which the given curvature is a poor guess."""
    for step, change in secants:
        expected = curvature @ step
        if step @ change > 0.1 * (step @ expected) > 0:
            curvature = curvature + np.outer(change, change) / (step @ change)
            curvature -= np.outer(expected, expected) / (step @ expected)
    return curvature
