"""Reading a table from a file, in chunks.

The cells of a text file stay text, exactly as written, and those of other formats keep their
types: `phimap.tables.parsing` turns either into numbers and dates. A frame's index is the number
of each row as a spreadsheet would show it, so that a message can point to a cell.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from phimap.tables.options import ReadOptions
from phimap.tables.readers.arrays import read_arrays
from phimap.tables.readers.grids import name_columns
from phimap.tables.readers.parquet import read_parquet
from phimap.tables.readers.sheets import read_sheet
from phimap.tables.readers.text import read_text

_CHUNK_CELLS = 1_000_000
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ARRAYS = (".npy", ".npz", ".mat")
_PARQUET = (".parquet", ".pq")
BINARY_SUFFIXES = _WORKBOOKS + _ARRAYS + _PARQUET


def read_chunks(
    path: str | Path, options: ReadOptions | None = None, also: Sequence[str] = ()
) -> Iterator[pd.DataFrame]:
    """Read a table piece by piece. Only workbooks, .npz and .mat files are in memory whole.

    Parameters
    ----------
    path : path
        Its suffix gives the format: Parquet, a workbook, .npy, .npz or .mat. Any other is text
        with separators, and may be compressed (.gz).
    options : ReadOptions, optional
        Where the table is in the file.
    also : sequence of str
        Columns to add from the file's arrays beside those of the key, such as ``labels_3``.

    Yields
    ------
    DataFrame
        At least one row, under distinct names that are text. The columns of an array called
        ``d`` are ``d_1``, ``d_2``, ..., and those without any name ``column_1``, ... The empty
        rows and nameless empty columns of a text file or a sheet are left out.

    Raises
    ------
    ValueError
        If the file holds no table, or more than one reading of it. It names the file.
    """
    path, options = Path(path), options or ReadOptions()
    suffix, is_empty = path.suffix.lower(), True
    path.open("rb").close()  # a missing file is the same error for every format
    if options.key is not None and suffix not in (*_WORKBOOKS, ".npz", ".mat"):
        raise ValueError(f"{path} holds one table, so there is nothing to pick. Leave --key out.")
    try:
        if suffix in _ARRAYS:
            chunks = read_arrays(path, options.key, also, _CHUNK_CELLS)
        elif suffix in _PARQUET:
            chunks = read_parquet(path, _CHUNK_CELLS)
        elif suffix in _WORKBOOKS:
            chunks = name_columns(iter([read_sheet(path, options)]), options.header)
        else:
            chunks = name_columns(read_text(path, options, _CHUNK_CELLS), options.header)
        for chunk in chunks:
            if chunk.size:
                is_empty = False
                yield chunk
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from None
    if is_empty:
        raise ValueError(f"{path} has no rows of data. Check that it was saved in full.")
