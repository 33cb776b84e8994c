"""The shape of the held-out errors, as a rising map from a normal's quantiles to theirs.

The map is odd and piecewise linear, so it is known by its slopes. All of them are 1 for a normal.
"""

import numpy as np
from scipy.special import ndtri

_LEVELS = np.array(
    [0.4, 0.65, 0.8, 0.9, 0.95, 0.99]
)  # of central intervals, which end at the knots
_STARTS = np.r_[0, ndtri((1 + _LEVELS) / 2)]
_LENGTHS = np.diff(_STARTS, append=np.inf)
_LEAST_SLOPE, _LEAST_LAST_SLOPE = 0.02, 0.5
# The most for the last piece. Through a curved link, a steep one lets one outlier set the mean.
_STEEPEST, _STEEPEST_IF_CURVED = 8.0, 2.5

NODES = np.linspace(-4.95, 4.95, 46)
WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
NODES /= np.sqrt(NODES**2 @ WEIGHTS)
"""A rule for the normal. Its nodes are even, since Gauss's would straddle the map's corners."""
_AT_NODES = np.sign(NODES)[:, None] * np.clip(np.abs(NODES)[:, None] - _STARTS, 0, _LENGTHS)


def slopes_of(errors: np.ndarray, is_curved: bool) -> np.ndarray:
    """Give each target's slopes, from absolute standardised errors of the shape (n, t).

    Past the last few errors the quantiles go on in proportion to the normal's. The last piece holds
    the variance that the others lack.
    """
    seen = np.minimum(_LEVELS, 1 - 2 / (len(errors) + 1))
    ends = np.quantile(errors, seen, axis=0, method="weibull").T
    ends *= _STARTS[1:] / ndtri((1 + seen) / 2)
    slopes = np.maximum(np.diff(ends, prepend=0) / _LENGTHS[:-1], _LEAST_SLOPE)
    pieces = np.abs(_AT_NODES)
    inner, last = slopes @ pieces[:, :-1].T, pieces[:, -1]
    a, b, c = last**2 @ WEIGHTS, (inner * last) @ WEIGHTS, inner**2 @ WEIGHTS - 1
    outer = (np.sqrt(np.maximum(b**2 - a * c, 0)) - b) / a
    steepest = _STEEPEST_IF_CURVED if is_curved else _STEEPEST
    return np.column_stack([slopes, outer.clip(_LEAST_LAST_SLOPE, steepest)])


def at_nodes(slopes: np.ndarray) -> np.ndarray:
    """Give the map's values at all the `NODES`, along a new first axis."""
    return (_AT_NODES @ slopes.reshape(-1, len(_STARTS)).T).reshape(-1, *slopes.shape[:-1])


def shaped(scores: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Give the errors that have the same ranks as some standard normal scores."""
    if not scores.ndim:
        return np.sign(scores) * (slopes @ _pieces(np.abs(scores), _STARTS, _LENGTHS))
    lengths = zip(np.moveaxis(slopes, -1, 0), _STARTS, _LENGTHS, strict=True)
    size = sum(slope * np.clip(np.abs(scores) - start, 0, most) for slope, start, most in lengths)
    return np.sign(scores) * size


def unshaped(errors: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Undo `shaped`. Also give its slope there."""
    rises = slopes * _LENGTHS
    starts = np.concatenate([0 * rises[..., :1], np.cumsum(rises[..., :-1], axis=-1)], axis=-1)
    pieces = _pieces(np.abs(errors), starts, rises)
    last = np.maximum((pieces > 0).sum(axis=-1, keepdims=True) - 1, 0)
    slope = np.take_along_axis(np.broadcast_to(slopes, pieces.shape), last, -1)[..., 0]
    return np.sign(errors) * (pieces / slopes).sum(axis=-1), slope


def _pieces(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.clip(values[..., None] - starts, 0, lengths)
