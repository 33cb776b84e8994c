"""Text files with separators."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from phimap.tables.names import MAX_COLUMNS, check_width, counted
from phimap.tables.options import ReadOptions
from phimap.tables.readers.grids import FIND_HEADER, blank_rows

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
    if len(short := short[~blank_rows(short)]):
        raise ValueError(
            f"Row {short.index[0]} has {counted(short.iloc[0].count(), 'field')}, and line {first} "
            f"has {grid.shape[1]}. Complete the row, close its quotation marks, or delete it. "
            + FIND_HEADER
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
            f"a value that holds the separator. {FIND_HEADER}"
        )
    if "unterminated quote" in error:
        return f"{where} opens a quotation mark that does not close at a field's end. Correct it."
    if "invalid state" in error or "parsing dialect" in error:
        return (
            "It mixes two kinds of line end, or has stray quotation marks. Save it again from an "
            "editor, with one kind of line end; or give --separator, to be told the line."
        )
    return f"{error.splitlines()[0].rstrip('.')}. Check that it is a table, saved in full."
