"""Reading a table from a file, in chunks.

The cells of a text file stay text, exactly as written, and those of other formats keep their
types: `phimap.data.values` turns either into numbers and dates. A frame's index is the number of
each row as a spreadsheet would show it, so that a message can point to a cell.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.io import loadmat
from scipy.sparse import issparse

from phimap.data.grids import check_width, name_columns, read_sheet, read_text
from phimap.data.names import find_column, listed, match_column, quoted
from phimap.data.options import ReadOptions

_CHUNK_CELLS = 1_000_000
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ARRAYS = (".npy", ".npz", ".mat")
_PARQUET = (".parquet", ".pq")
BINARY_SUFFIXES = _WORKBOOKS + _ARRAYS + _PARQUET


def read_with(path: Path, options: ReadOptions, columns: list[str]) -> Iterator[pd.DataFrame]:
    """Do as `read_chunks`, and add these columns from a file's other arrays, such as labels_3."""
    if options.key is None or path.suffix.lower() not in _ARRAYS or not columns:
        yield from read_chunks(path, options)
        return
    own = next(read_chunks(path, options, cells=1)).columns
    wanted = [name for name in columns if match_column(name, list(own)) is None]
    arrays = list(_load_arrays(path))
    others = [match_column(name, arrays) or re.sub(r"_\d+$", "", name) for name in wanted]
    for chunk in read_chunks(path, replace(options, key=",".join([options.key, *others]))):
        yield chunk[list(dict.fromkeys([*own, *(find_column(name, chunk) for name in wanted)]))]


def read_chunks(
    path: str | Path, options: ReadOptions | None = None, cells: int = _CHUNK_CELLS
) -> Iterator[pd.DataFrame]:
    """Read a table piece by piece. Only workbooks, .npz and .mat files are in memory whole.

    Parameters
    ----------
    path : path
        Its suffix gives the format: Parquet, a workbook, .npy, .npz or .mat. Any other is text
        with separators, and may be compressed (.gz).
    options : ReadOptions, optional
        Where the table is in the file.
    cells : int, default=1,000,000
        About how many values a chunk holds.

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
            chunks = _read_arrays(path, options.key, cells)
        elif suffix in _PARQUET:
            chunks = _read_parquet(path, cells)
        elif suffix in _WORKBOOKS:
            chunks = name_columns(iter([read_sheet(path, options)]), options.header)
        else:
            chunks = name_columns(read_text(path, options, cells), options.header)
        for chunk in chunks:
            if chunk.size:
                is_empty = False
                yield chunk
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from None
    if is_empty:
        raise ValueError(f"{path} has no rows of data. Check that it was saved in full.")


def _read_parquet(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            check_width(names)
            start = 1
            for batch in file.iter_batches(max(1, cells // max(len(names), 1))):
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


def _read_arrays(path: Path, key: str | None, cells: int) -> Iterator[pd.DataFrame]:
    arrays = _pick_arrays(_load_arrays(path), key)
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) > 1:
        raise ValueError(
            f"{listed(arrays)} differ in their numbers of rows. Give --key arrays of one length."
        )
    columns: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        check_width(range(array.size // max(len(array), 1)))
        if array.dtype.names:
            columns |= {field: array[field] for field in array.dtype.names}
        elif array.ndim == 1:
            columns[name] = array
        else:
            columns |= {f"{name}_{j + 1}": column for j, column in enumerate(array.T)}
    n_rows, step = lengths.pop(), max(1, cells // max(len(columns), 1))
    for start in range(0, n_rows, step):
        part = {
            name: column[start : start + step].astype(column.dtype.newbyteorder("="))
            for name, column in columns.items()
        }
        yield pd.DataFrame(part, pd.RangeIndex(start + 1, min(start + step, n_rows) + 1))


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Give the arrays of a file. Those that hold Python objects are never unpickled."""
    try:
        if path.suffix.lower() == ".mat":
            found = {k: v for k, v in loadmat(path).items() if not k.startswith("__")}
            found = {k: v.toarray() if issparse(v) else v for k, v in found.items()}
            # MATLAB has no vectors, only matrices of one row or one column.
            return {k: v.ravel() if v.size == max(v.shape) else v for k, v in found.items()}
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"column": loaded}
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded}
    except NotImplementedError:
        raise ValueError("It is in MATLAB's format 7.3. Save it with the option -v7.") from None
    except Exception as error:  # these readers raise whatever a damaged byte leads them to
        raise ValueError(
            f"It is damaged, or holds more than plain arrays ({str(error).split('. ')[0]}). "
            "Save it again, with arrays of numbers."
        ) from None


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
