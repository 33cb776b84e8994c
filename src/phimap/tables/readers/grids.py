"""Text files and sheets: grids of cells, in which one row names the columns."""

import glob
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
from python_calamine import CalamineError

from phimap.tables.names import counted, find_column, listed, quoted
from phimap.tables.options import ReadOptions

MAX_COLUMNS = 10_000
_BLANK = r"[\s,;]*"  # a file saved twice keeps the first program's separators as cells
_FIND_HEADER = "If the column names are not on that line, give theirs with --header."

# Left to itself, DuckDB takes rows for a preamble or for comments and drops them, reads 0x10 as a
# number, settles 01/02/2024 by a guess, and makes columns of folders named a=b. So it finds the
# separator and nothing else. No field is null, so that a null marks a row that ends too soon.
_DIALECT = """$path, skip = $skip, encoding = $encoding, compression = $compression,
    header = false, comment = '', quote = '"', escape = '"', hive_partitioning = false"""
_SNIFF = f"""SELECT Delimiter, len(Columns) FROM sniff_csv({_DIALECT}, all_varchar = true,
    parallel = false"""
_READ = f"""FROM read_csv({_DIALECT}, auto_detect = false, delim = $delim, columns = $columns,
    null_padding = true, nullstr = chr(1), parallel = false, buffer_size = 4000000)"""
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    "memory_limit": "2GB",
    "temp_directory": "",
}


def read_text(path: Path, options: ReadOptions, cells: int) -> Iterator[pd.DataFrame]:
    """Yield the rows of a text file from its header on, as text."""
    first = options.header or 1
    arguments = {
        "path": glob.escape(str(path.absolute())),
        "skip": first - 1,
        "encoding": options.encoding,
        "compression": "gzip" if path.suffix.lower() == ".gz" else "auto",
    }
    try:
        with duckdb.connect(config=_SETTINGS) as database:
            database.execute("SET enable_progress_bar = false")  # it draws on standard output
            given = {} if options.separator is None else {"delim": options.separator}
            query = _SNIFF + (
                ", delim = $delim, ignore_errors = true, strict_mode = false)"
                if given
                else ", null_padding = true)"
            )
            ((separator, width),) = database.execute(query, arguments | given).fetchall()
            check_width(range(width))
            # DuckDB would fill its memory with the file. It needs some for each column.
            database.execute(f"SET memory_limit = '{128 + width // 5}MB'")
            layout = {"delim": separator, "columns": {str(j): "VARCHAR" for j in range(width)}}
            start, result = first, database.sql(_READ, params=arguments | layout)
            for batch in result.to_arrow_reader(max(2, cells // width)):
                grid = batch.to_pandas().set_axis(pd.RangeIndex(start, start + len(batch)))
                if start == first and not given:
                    _check_separator(grid.head(20), separator)
                _check_lengths(grid, first)
                start += len(batch)
                yield grid
    except (duckdb.Error, OSError) as error:  # Arrow's reader wraps DuckDB's errors in OSError
        raise ValueError(_explain(str(error), options)) from None


def _check_separator(top: pd.DataFrame, separator: str) -> None:
    """Refuse a grid whose cells look as if they were still to be split."""
    lines = ["".join(row) for row in top.fillna("").to_numpy()]
    others, needed = (",;\t|", len(lines) / 2) if top.shape[1] == 1 else (";\t", len(lines))
    for other in others.replace(separator, ""):
        if sum(other in line for line in lines) >= max(needed, 2):
            raise ValueError(
                f"Its rows do not split evenly at {other!r}. Look for a stray quotation mark, name "
                "the separator with --separator, or the line of the column names with --header."
            )


def _check_lengths(grid: pd.DataFrame, first: int) -> None:
    short = grid[grid.iloc[:, -1].isna()]
    if len(short := short[~_blank_rows(short)]):
        raise ValueError(
            f"Row {short.index[0]} has {counted(short.iloc[0].count(), 'field')}, and line {first} "
            f"has {grid.shape[1]}. Complete the row, close its quotation marks, or delete it. "
            + _FIND_HEADER
        )


def _explain(error: str, options: ReadOptions) -> str:
    """Reword DuckDB's error, whose own advice is to skip the rows."""
    line = re.search(r"on Line: (\d+)", error)
    where = f"Line {line[1]}" if line else "A line"
    if "encoded" in error or "unicode" in error.lower():
        return (
            f"It is not {options.encoding} text. Save it as UTF-8, or give --encoding latin-1 or "
            "--encoding utf-16."
        )
    if "Out of Memory" in error:
        return f"Its lines are too long. The limit is {MAX_COLUMNS:,} columns; keep fewer."
    if "Expected Number of Columns" in error:
        return (
            f"{where} has more fields than line {options.header or 1}. Put quotation marks around "
            f"a value that holds the separator. {_FIND_HEADER}"
        )
    if "unterminated quote" in error:
        return f"{where} opens a quotation mark that does not close at a field's end. Correct it."
    if "invalid state" in error or "parsing dialect" in error:
        return (
            "It mixes two kinds of line end, or has stray quotation marks. Save it again from an "
            "editor, with one kind of line end; or give --separator, to be told the line."
        )
    return f"{error.splitlines()[0].rstrip('.')}. Check that it is a table, saved in full."


def read_sheet(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Give the rows of a workbook's sheet from its header on, with the types of their cells."""
    try:
        with pd.ExcelFile(path, engine="calamine") as book:
            names = book.sheet_names
            wanted = names if options.key is None else [find_column(options.key, names, "sheet")]
            sheets = pd.read_excel(book, wanted, header=None, dtype=object, na_filter=False)
    except CalamineError as error:
        raise ValueError(
            f"It is damaged, locked or no workbook ({error}). Save it again."
        ) from None
    filled = {name: sheet for name, sheet in sheets.items() if sheet.size}
    if len(filled) > 1:
        raise ValueError(f"It has the sheets {listed(filled)}. Pick one with --key.")
    grid = next(iter(filled.values()), pd.DataFrame())
    return grid.set_axis(grid.index + 1).iloc[(options.header or 1) - 1 :]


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
                    f"in row {cells.index[0]}. Name it. {_FIND_HEADER}"
                )
        yield grid.loc[:, named].set_axis(kept, axis=1)


def _without_blank_rows(grids: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    n_blank = 0
    for grid in grids:
        blank = _blank_rows(grid)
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


def check_width(names: Collection[Any]) -> None:
    """Refuse too many columns, and two of one name."""
    if len(names) > MAX_COLUMNS:
        raise ValueError(
            f"The table has {len(names):,} columns; the limit is {MAX_COLUMNS:,}. Keep those that "
            "matter, or transpose it if each column is one case."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"More than one column is named {quoted(repeated[0])}. Give each its own name."
        )


def _blank(cells: pd.Series) -> np.ndarray:
    return (cells.isna() | cells.astype("string").str.fullmatch(_BLANK)).to_numpy(bool)


def _blank_rows(grid: pd.DataFrame) -> np.ndarray:
    blank = np.ones(len(grid), bool)
    for j in range(grid.shape[1]):
        if not blank.any():
            break
        blank[blank] = _blank(grid.iloc[blank, j])
    return blank
