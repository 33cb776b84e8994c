"""Text files and sheets: grids of cells, in which one row names the columns."""

import re
import warnings
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd

from phimap.tables.names import check_width, counted, quoted

_BLANK = r"[\s,;]*"  # a file saved twice keeps the first program's separators as cells
FIND_HEADER = "If the column names are not on that line, give theirs with --header."


def name_columns(grids: Iterator[pd.DataFrame], header: int | None) -> Iterator[pd.DataFrame]:
    """Take the first row for the names, and leave out empty rows and empty nameless columns."""
    filled = _without_blank_rows(grids)
    if (top := next(filled, None)) is None:
        return
    line = top.index[0]
    if header == 0:
        names = [f"column_{j + 1}" for j in range(top.shape[1])]
    else:
        names, top = [str(cell).strip() for cell in top.iloc[0]], top.iloc[1:]
        if header is None:
            _check_not_data(names, line)
        if not names[0] and not _blank(top.iloc[:, 0]).all():
            names[0] = "column_1"  # pandas and R leave their row labels without a name
    named = np.array([not re.fullmatch(_BLANK, name) for name in names])
    kept = [name for name, is_named in zip(names, named, strict=True) if is_named]
    check_width(kept)
    for grid in chain([top], filled):
        for j in np.flatnonzero(~named):
            if len(cells := grid.iloc[~_blank(grid.iloc[:, j]), j]):
                raise ValueError(
                    f"Column {j + 1} has no name on line {line}, but has {quoted(cells.iloc[0])} "
                    f"in row {cells.index[0]}. Name it. {FIND_HEADER}"
                )
        yield grid.loc[:, named].set_axis(kept, axis=1)


def _without_blank_rows(grids: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    n_blank = 0
    for grid in grids:
        blank = blank_rows(grid)
        n_blank += int(blank.sum())
        if not blank.all():
            yield grid[~blank]
    if n_blank:
        warnings.warn(f"Left out {counted(n_blank, 'empty row')}.", stacklevel=2)


def _check_not_data(names: list[str], line: int) -> None:
    numbers = [name for name in names if re.fullmatch(r"[-+]?[.,]?\d[-+.,\deE]*", name)]
    counts_up = numbers == [str(j) for j in range(len(numbers))] and len(numbers) > 2
    if 2 * len(numbers) > len(names) and not counts_up:
        raise ValueError(
            f"Line {line} holds numbers such as {quoted(numbers[0])} where the column names should "
            f"be. Give --header 0 if it is data, or --header {line} if those are the names."
        )


def _blank(cells: pd.Series) -> np.ndarray:
    return (cells.isna() | cells.astype("string").str.fullmatch(_BLANK)).to_numpy(bool)


def blank_rows(grid: pd.DataFrame) -> np.ndarray:
    """Mark the rows that hold nothing but separators."""
    blank = np.ones(len(grid), bool)
    for j in range(grid.shape[1]):
        if not blank.any():
            break
        blank[blank] = _blank(grid.iloc[blank, j])
    return blank
