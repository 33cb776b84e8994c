"""Rows of sums or means under a table, which are no cases to learn from."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from phimap.tables.names import quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.notation import settle
from phimap.tables.parsing.numbers import numbers

_LABEL = r"(?i)\W*(grand |sub-?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean)\W*"
_MOST_COLUMNS, _MOST_ROWS, _FEWEST_TERMS = 30, 4, 5


def without_totals(chunks: Iterable[pd.DataFrame], notation: Notation) -> Iterator[pd.DataFrame]:
    """Leave out the last rows, with a warning, if they sum up the others."""
    last, n_chunks = None, 0
    for chunk in chunks:
        if last is not None:
            yield last
        last, n_chunks = chunk, n_chunks + 1
    if last is not None:
        yield _trimmed(last, notation, is_whole=n_chunks == 1) if len(last) else last


def _trimmed(rows: pd.DataFrame, notation: Notation, is_whole: bool) -> pd.DataFrame:
    some = rows.iloc[:, :_MOST_COLUMNS]
    found = [_label(some, i) for i in range(-1, -min(len(rows), _MOST_ROWS + 1), -1)]
    n_labelled = [*found, None].index(None)
    end = len(rows) - max(n_labelled, 1)
    if is_whole and _sums_up(some.iloc[: end + 1], notation, bool(n_labelled)):
        rest = " and those below it" * (n_labelled > 1)
        warnings.warn(
            f"Left out row {rows.index[end]}{rest}, which sums up the other rows.", stacklevel=2
        )
        return rows.iloc[:end]
    if n_labelled:
        warnings.warn(
            f"Row {rows.index[end]} is labelled {quoted(found[n_labelled - 1])}. If it sums up "
            "other rows, delete it.",
            stacklevel=2,
        )
    return rows


def _label(rows: pd.DataFrame, i: int) -> str | None:
    """Give a word such as Total, which row i has and no other does."""
    for j, cell in enumerate(rows.iloc[i]):
        if isinstance(cell, str) and re.fullmatch(_LABEL, cell):
            return cell if (rows.iloc[:, j] == cell).sum() == 1 else None
    return None


def _sums_up(rows: pd.DataFrame, notation: Notation, is_labelled: bool) -> bool:
    """Say whether the last row holds sums: in one column if it has a label, and else in most."""
    notation, agree = settle(rows.head(1000), notation), []
    for _, cells in rows.items():
        with suppress(ValueError):  # a column that is not of numbers says nothing
            if np.isnan(last := numbers(cells.iloc[-1:], notation)[0]):
                continue
            above = numbers(cells.iloc[:-1], notation)
            above = above[~np.isnan(above)]
            if last and np.count_nonzero(above) >= (2 if is_labelled else _FEWEST_TERMS):
                summaries = [above.sum(), *[above.mean()] * is_labelled]
                agree.append(np.isclose(last, summaries, 1e-3 if is_labelled else 1e-6, 0).any())
    return any(agree) if is_labelled else bool(2 * sum(agree) > len(agree))
