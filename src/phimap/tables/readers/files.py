"""Reading a table from a file, in chunks.

The cells of a text file stay text, exactly as written, and those of other formats keep their
types: `phimap.tables.parsing` turns either into numbers and dates. A frame's index is each row's
line in the file, or its number in the sheet, so that a message can point to a cell.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

import pandas as pd

from phimap.tables.options import ReadOptions
from phimap.tables.readers.arrays import read_arrays
from phimap.tables.readers.grids import name_columns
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
        with separators, and may be compressed (.gz, .bz2, .xz, .zst). It may be a pipe, or a
        folder of Parquet files.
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
    return reader(path, options or ReadOptions(), also)()


def reader(
    table: str | Path, options: ReadOptions, also: Sequence[str]
) -> Callable[[], Iterator[pd.DataFrame]]:
    """Give what does as `read_chunks` does, at each call."""
    path = Path(table)
    if path.is_dir() and any(next(path.rglob(f"*{end}"), None) for end in _PARQUET):
        return lambda: _read(path, path, options, also)
    with path.open("rb") as file:  # a missing file is the same error for every format
        if path.is_file():
            return lambda: _read(path, path, options, also)
        # A pipe gives its bytes once. The copy lasts for as long as anything reads it.
        copy = NamedTemporaryFile(prefix="phimap-", suffix=path.suffix)  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        copy.flush()

    def read() -> Iterator[pd.DataFrame]:
        yield from _read(Path(copy.name), path, options, also)

    return read


def _read(
    path: Path, name: Path, options: ReadOptions, also: Sequence[str]
) -> Iterator[pd.DataFrame]:
    suffix, is_empty = path.suffix.lower(), True
    if options.key is not None and suffix not in (*_WORKBOOKS, ".npz", ".mat"):
        raise ValueError(f"{name} holds one table, so there is nothing to pick. Leave --key out.")
    try:
        if suffix in _ARRAYS:
            chunks = read_arrays(path, options, also, _CHUNK_CELLS)
        elif suffix in _PARQUET or path.is_dir():
            from phimap.tables.readers.parquet import read_parquet

            chunks = read_parquet(path, _CHUNK_CELLS)
        elif suffix in _WORKBOOKS:
            from phimap.tables.readers.sheets import read_sheet

            chunks = name_columns(iter([read_sheet(path, options)]), options)
        else:
            chunks = name_columns(read_text(path, options, _CHUNK_CELLS), options)
        for chunk in chunks:
            if chunk.size or (options.may_be_empty and is_empty and chunk.shape[1]):
                is_empty = False
                yield chunk
    except ValueError as error:
        raise ValueError(f"Cannot read {name}. {error}") from None
    if is_empty:
        raise ValueError(f"{name} has no rows of data. Check that it was saved in full.")
