"""Text files and sheets: grids of cells, in which one row names the columns."""

import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from phimap.tables.names import check_width, counted, quoted
from phimap.tables.options import ReadOptions
from phimap.tables.parsing.cells import GAPS
from phimap.tables.wording import worded

BLANK = r"[\s,;]*"  # a file saved twice keeps the first program's separators as cells
FIND_HEADER = "If the column names are not on that line, give theirs with --header."
HEAD_ROWS = 500  # by which the separator and the header are found
_NUMBER = r"[-+]?[.,]?\d[-+.,\deE]*"
_LONGEST_TITLE = 10  # lines


def find_header(rows: Sequence[Sequence[str]], first_line: int, has_names: bool) -> int:
    """Count the blank rows, comments and lines of a title that stand above a table."""
    filled = ([c.strip() for c in row if not re.fullmatch(BLANK, c)] for row in rows)
    cells = {i: row for i, row in enumerate(filled) if row}
    places = list(cells)
    if not places:
        return 0
    n = next((k for k, i in enumerate(places) if not cells[i][0].startswith("#")), len(places) - 1)
    body, width = [cells[i] for i in places[n:]], len(rows[places[n]])
    has_numbers = any(map(_count_numbers, body))
    is_full = len(body[0]) == width and not set(body[0]) & set(GAPS)
    # Rows and names may start with # too. Then they have all the fields, and data follows.
    if n and not (has_names and is_full and has_numbers and not _count_numbers(body[0])):
        for k in range(n, 0, -1):
            if len(rows[places[k - 1]]) != width:
                break
            above = cells[places[k - 1]]
            if not re.match(r"#[^\s#]", above[0]) or (has_numbers and not _count_numbers(above)):
                return places[k - has_names]
        else:
            k = 0
        if k < n:
            return places[k]
    # A title is a few lone words or sentences, above names and rows that have several cells.
    k = next((k for k, row in enumerate(body) if len(row) > 1 or _count_numbers(row)), 0)
    is_table = 2 * sum(len(row) > 1 for row in body[k:]) > len(body[k:]) > 1
    is_title = is_table and rows[places[n]][0].strip() and not _count_numbers(body[k])
    if not (has_names and is_title and 0 < k <= _LONGEST_TITLE):
        return places[n]
    warnings.warn(
        f"Took {quoted(body[0][0])} for a title, and line {first_line + places[n + k]} for the "
        "column names. " + worded("If that is wrong, give --header."),
        stacklevel=2,
    )
    return places[n + k]


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(re.fullmatch(_NUMBER, cell)) for cell in cells)


def name_columns(grids: Iterator[pd.DataFrame], options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Take the first row for the names, and leave out empty rows and empty nameless columns."""
    filled = _without_blank_rows(grids)
    if (top := next(filled, None)) is None:
        return
    names, line = [str(cell).strip() for cell in top.iloc[0].fillna("")], top.index[0]
    if options.header == 0 or (options.header is None and _lacks_names(names, options.expected)):
        names = [f"column_{j + 1}" for j in range(top.shape[1])]
    else:
        top = top.iloc[1:]
        if options.header is None:
            _check_not_data(names, line)
        names[0] = re.sub(r"^# (?=\S+$)", "", names[0])  # as NumPy writes its header
        if not names[0] and not _blank(top.iloc[:, 0]).all():
            names[0] = "column_1"  # pandas and R leave their row labels without a name
    named = np.array([not re.fullmatch(BLANK, name) for name in names])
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


def _lacks_names(first_row: list[str], expected: Sequence[str]) -> bool:
    """Say whether a model's table had no names, and this one does not give those that it got."""
    were_numbered = all(re.fullmatch(r"column_\d+", name) for name in expected)
    return bool(expected) and were_numbered and not set(expected) & set(first_row)


def _without_blank_rows(grids: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Leave out blank rows; but between the values of a single column they are gaps."""
    n_blank, waiting = 0, None
    for grid in grids:
        blank = _blank_rows(grid)
        if grid.shape[1] > 1:
            n_blank += int(blank.sum())
            if not blank.all():
                yield grid[~blank] if blank.any() else grid
        elif not blank.all():
            start, end = blank.argmin() * (waiting is None), len(grid) - blank[::-1].argmin()
            yield pd.concat([waiting, grid.iloc[start:end]])
            waiting = grid.iloc[end:]
        elif waiting is not None:
            waiting = pd.concat([waiting, grid])
    if n_blank:
        warnings.warn(f"Left out {counted(n_blank, 'empty row')}.", stacklevel=2)


def _check_not_data(names: list[str], line: int) -> None:
    numbers = [name for name in names if re.fullmatch(_NUMBER, name)]
    counts_up = numbers == [str(j) for j in range(len(numbers))] and len(numbers) > 2
    if 2 * len(numbers) > len(names) and not counts_up:
        raise ValueError(
            f"Line {line} holds numbers such as {quoted(numbers[0])} where the column names should "
            f"be. Give --header 0 if it is data, or --header {line} if those are the names."
        )


def _blank(cells: pd.Series) -> np.ndarray:
    return (cells.isna() | cells.astype("string").str.fullmatch(BLANK)).to_numpy(bool)


def _blank_rows(grid: pd.DataFrame) -> np.ndarray:
    blank = np.ones(len(grid), bool)
    for j in range(grid.shape[1]):
        if not blank.any():
            break
        blank[blank] = _blank(grid.iloc[blank, j])
    return blank
