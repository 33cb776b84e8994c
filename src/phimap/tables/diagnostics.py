"""Signs that a table will give a model that looks better, or worse, than it is."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from phimap.tables.columns import Category, Column, Quantity
from phimap.tables.names import listed, quoted

_MOST_ROWS = 5000
_MOST_TERMS = 4
_INCIDENTAL = r"[\u0300-\u036f]|[.,;]+$|(?<=[^\W\d])[-_. ']+(?=\w)"


def codes_for_gaps(columns: dict[str, np.ndarray]) -> dict[int, list[str]]:
    """Find round numbers that stand apart at one end of some columns, such as -200 or 9999."""
    found: dict[int, list[str]] = {}
    for name, values in columns.items():
        seen, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        for way in (1, -1) if len(seen) > 10 else ():
            (code, nearest, *_, further), count = seen[::way][:7], counts[::way][0]
            nines = re.fullmatch(r"-?9{2,}\.0", str(code))
            odd = way == 1 and code < 0 and code % 1 == 0 and count > 2
            if (nines or odd) and abs(code - nearest) > 3 * abs(nearest - further):
                found.setdefault(int(code), []).append(name)
    return found


def warnings_of_codes(found: dict[int, list[str]]) -> list[str]:
    """Warn of each of those."""
    return [
        f"{code} stands far from the other values of {listed(names)}, as a code for a gap would. "
        f"If it is one, give --missing={code}."
        for code, names in found.items()
    ]


def near_duplicates(columns: Sequence[Column]) -> list[str]:
    """Give `spelled_alike`'s warnings for every column of categories."""
    categories = (column for column in columns if isinstance(column, Category))
    return [*filter(None, (spelled_alike(column.name, column.levels) for column in categories))]


def spelled_alike(name: str, levels: Iterable[object]) -> str | None:
    """Warn of categories that differ only in case, accents, spaces or a full stop."""
    spellings = defaultdict(list)
    for level in map(str, levels):
        plain = unicodedata.normalize("NFKD", level).casefold()
        spellings[re.sub(_INCIDENTAL, "", plain)].append(level)
    if not (alike := [own for own in spellings.values() if len(own) > 1]):
        return None
    more = f" (and the like for {len(alike) - 1:,} more)" * (len(alike) > 1)
    return (
        f"Column {quoted(name)} has {listed(alike[0])}{more}, which count as different "
        "categories. If they are one, spell them alike."
    )


def numbers_by_name(columns: list[Column], values: np.ndarray) -> dict[str, np.ndarray]:
    """Give the values of the columns that hold plain numbers."""
    pairs = zip(columns, values.T, strict=True)
    return {c.name: own for c, own in pairs if isinstance(c, Quantity) and c.kind == "number"}


def target_leaks(columns: list[Column], values: np.ndarray, y: np.ndarray) -> list[str]:
    """Warn of a column that fixes the target, or of a few whose weighted sum does."""
    thin = slice(None, None, -(-len(y) // _MOST_ROWS))
    values, y = values[thin], y[thin]
    if len(y) < 30 or len(np.unique(y)) < 2:
        return []
    names = [c.name for c, own in zip(columns, values.T, strict=True) if _tells(c, own, y)]
    if not names and y.dtype.kind == "f":
        names = _terms_of(y, numbers_by_name(columns, values))
    if not names:
        return []
    options = " ".join(f"--drop {quoted(name)}" for name in names[:_MOST_TERMS])
    return [
        f"The target follows almost exactly from {listed(names)}, which may give it away. If that "
        f"will not be known when you predict, give {options}."
    ]


def _tells(column: Column, values: np.ndarray, y: np.ndarray) -> bool:
    x, y = values[~np.isnan(values)], y[~np.isnan(values)]
    n_values, classes = len(np.unique(x)), np.unique(y, return_inverse=True)[1]
    if len(x) < len(values) / 2 or n_values < 2 or not classes.any():
        return False
    if isinstance(column, Category):
        return len(set(zip(x, classes, strict=True))) == n_values < len(x) / 3
    if y.dtype.kind == "f":
        return abs(np.corrcoef(pd.Series(x).rank(), pd.Series(y).rank())[0, 1]) > 0.9995
    order = np.argsort(x)
    changes = np.diff(classes[order]) != 0  # along the column, each class must come once
    return bool(changes.sum() == classes.max() and (np.diff(x[order])[changes] > 0).all())


def _terms_of(y: np.ndarray, columns: dict[str, np.ndarray]) -> list[str]:
    """Regress forward, one column at a time. Give the columns, if next to nothing is left."""
    if not columns:
        return []
    X, left, chosen = np.column_stack(list(columns.values())), y - y.mean(), []
    X = np.nan_to_num(X - pd.DataFrame(X).mean().to_numpy())
    least = 1e-6 * np.linalg.norm(X, axis=0) + 1e-300
    for _ in range(_MOST_TERMS):
        unit = X / np.maximum(np.linalg.norm(X, axis=0), least)
        chosen.append(int(np.argmax(np.abs(left @ unit))))
        best = unit[:, chosen[-1]]
        X, left = X - np.outer(best, best @ X), left - best * (best @ left)
        if left.std() < 0.003 * y.std():
            return [list(columns)[j] for j in sorted(chosen)]
    return []
