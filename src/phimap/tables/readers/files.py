"""Reading a table from a file, in chunks.

The cells of a text file stay text, exactly as written, and those of other formats keep their
types: `phimap.tables.parsing` turns either into numbers and dates. A frame's index is the number
of each row as a spreadsheet would show it, so that a message can point to a cell.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phimap.tables.names import find_column, listed, match_column, quoted
from phimap.tables.options import ReadOptions
from phimap.tables.readers.arrays import load_arrays
from phimap.tables.readers.grids import check_width, name_columns, read_sheet, read_text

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
            chunks = _read_arrays(path, options.key, also)
        elif suffix in _PARQUET:
            chunks = _read_parquet(path)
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


def _read_parquet(path: Path) -> Iterator[pd.DataFrame]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            check_width(names)
            start = 1
            for batch in file.iter_batches(max(1, _CHUNK_CELLS // max(len(names), 1))):
                frame = batch.select(names).to_pandas(
                    ignore_metadata=True, date_as_object=False, types_mapper=_exact_integers
                )
                yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
                start += len(frame)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"It is damaged, or no Parquet file ({error}). Save it again.") from None


def _exact_integers(kind: pa.DataType) -> pd.ArrowDtype | None:
    """Keep long identifiers whole, which a gap would otherwise turn into floats."""
    return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None


def _read_arrays(path: Path, key: str | None, also: Sequence[str]) -> Iterator[pd.DataFrame]:
    arrays = load_arrays(path)
    if path.suffix.lower() == ".mat":  # MATLAB has no vectors, only matrices of one row or column
        arrays = {k: v.ravel() if v.size in v.shape else v for k, v in arrays.items()}
    columns = _columns_of(_pick_arrays(arrays, key))
    for name in also:
        if match_column(name, list(columns)) is None:
            home = match_column(name, list(arrays)) or re.sub(r"_\d+$", "", name)
            others = _columns_of(_pick_arrays(arrays, home))
            columns[find_column(name, others)] = others[find_column(name, others)]
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        raise ValueError(
            f"{listed(lengths.values())} differ in their numbers of rows. Name arrays that agree."
        )
    n_rows, step = max(lengths, default=0), max(1, _CHUNK_CELLS // max(len(columns), 1))
    for start in range(0, n_rows, step):
        part = {
            name: column[start : start + step].astype(column.dtype.newbyteorder("="))
            for name, column in columns.items()
        }
        yield pd.DataFrame(part, pd.RangeIndex(start + 1, min(start + step, n_rows) + 1))


def _columns_of(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        check_width(range(array.shape[-1] * (array.ndim > 1)))
        if array.dtype.names:
            columns |= {field: array[field] for field in array.dtype.names}
        elif array.ndim == 1:
            columns[name] = array
        else:
            columns |= {f"{name}_{j + 1}": column for j, column in enumerate(array.T)}
    return columns


def _pick_arrays(arrays: dict[str, np.ndarray], key: str | None) -> dict[str, np.ndarray]:
    if key is None:
        names = [name for name, array in arrays.items() if array.size > 1] or list(arrays)
        if len(names) != 1:
            held = f"the arrays {listed(names)}. Pick with --key" if names else "no array"
            raise ValueError(f"It holds {held}.")
    else:
        names = [find_column(name.strip(), arrays, "array") for name in key.split(",")]
    for name in names:
        array = arrays[name]
        if array.ndim not in (1, 2) or array.dtype.hasobject or array.dtype.kind == "c":
            raise ValueError(
                f"{quoted(name)} is not a table: it has the shape {array.shape} and the type "
                f"{array.dtype}. Save it as a matrix of real numbers, one row for each case."
            )
    return {name: arrays[name] for name in names}
