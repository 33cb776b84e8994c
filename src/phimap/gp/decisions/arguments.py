"""Reading the bounds of a suggestion."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phimap.compute.arguments import check_choice, check_count
from phimap.gp.decisions.stored import original_rows
from phimap.gp.model import Model

_MOST_ROWS = 1000


def check_batch(n: Any, maximize: Any) -> None:
    """Check the number of rows to suggest, and the direction."""
    check_count("n", n)
    if n > _MOST_ROWS:
        raise ValueError(f"n={n:,} rows are asked for; the limit is {_MOST_ROWS:,}. Ask in rounds.")
    check_choice("maximize", maximize, [False, True])


def read_bounds(bounds: Any, names: Sequence[Any], model: Model) -> np.ndarray:
    """Give a low and a high end for each column; where none is named, the training rows'."""
    if bounds is None or isinstance(bounds, Mapping):
        if unknown := [name for name in bounds or {} if name not in names]:
            raise ValueError(
                f"bounds names {unknown[0]!r}, which is no column. The columns are "
                f"{', '.join(map(repr, names))}."
            )
        if bounds is not None and not bounds:
            raise ValueError(
                "bounds is empty. Give a (low, high) for some column, or leave it out."
            )
        given = dict(bounds or {})
        own = {} if len(given) == len(names) else dict(zip(names, _ranges(model), strict=True))
        bounds = [(own | given)[name] for name in names]
    try:
        ends = np.array(bounds, float, ndmin=2)
    except (TypeError, ValueError):
        ends = np.empty(0)
    if ends.shape != (len(names), 2):
        raise ValueError(
            f"bounds must be a (low, high) of numbers for each of the {len(names)} columns, or a "
            "dict of such pairs by column."
        )
    for name, (low, high) in zip(names, ends.tolist(), strict=True):
        if not np.isfinite([low, high, high - low]).all():
            raise ValueError(
                f"The bounds of column {name!r}, {low:g} and {high:g}, must be finite."
            )
        if low > high:
            raise ValueError(
                f"The bounds of column {name!r} are reversed: {low:g} is above {high:g}. Give "
                "(low, high)."
            )
    if (ends[:, 0] == ends[:, 1]).all():
        raise ValueError(
            "The bounds are empty: every low equals its high. Leave at least one column free."
        )
    return ends


def _ranges(model: Model) -> np.ndarray:
    if not len(model.rows):
        raise ValueError(
            f"With correction={model.correction!r} the model keeps no rows to take ranges from. "
            "Give bounds for every column, or candidates."
        )
    z = model.rows.whole().z
    low, high = original_rows(model, np.array([z.min(axis=0), z.max(axis=0)]))
    margin = 1e-12 * (high - low)  # so that rounding leaves no end outside the rows' range
    return np.c_[low + margin, high - margin]
