"""A table as it is given: a file, any library's frame, a dict or a list of dicts."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_extension_array_dtype

from phimap.data.frames import to_pandas
from phimap.tables.names import check_width, distinct, listed
from phimap.tables.options import ReadOptions
from phimap.tables.readers import files
from phimap.tables.scan import Chunks
from phimap.tables.totals import without_totals

_CELLS_AT_ONCE = 1_000_000


def is_file(table: Any) -> bool:
    """Say whether a table is given by its path."""
    return isinstance(table, str | os.PathLike)


def chunks_of(table: Any, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yield all of a table's rows, once."""
    if is_file(table):
        return files.read_chunks(table, options)
    return _in_pieces(_as_frame(table, options))


def training_chunks(table: Any, options: ReadOptions, also: Sequence[str] = ()) -> Chunks:
    """Give what yields a table's rows as often as a fit asks, without a last row of totals."""
    if is_file(table):
        read = files.reader(table, options, also)
        return lambda: without_totals(read(), options.notation)
    frame = _as_frame(table, options)
    return lambda: without_totals(_in_pieces(frame), options.notation)


def beside(rows: pd.DataFrame, added: Any) -> pd.DataFrame:
    """Give the rows with more columns. A name that is taken gets an underscore after it."""
    names, own = list(added), rows.columns.tolist()
    if taken := [name for name in names if name in own]:
        warnings.warn(
            f"The table has {listed(taken)} already, so the new ones end in _.", stacklevel=2
        )
        names = distinct([*own, *names])[len(own) :]
    columns = [c.array if is_extension_array_dtype(c) else np.asarray(c) for _, c in added.items()]
    if columns and all(
        column.dtype == float for column in columns
    ):  # one block is far quicker to make
        new = pd.DataFrame(np.transpose(columns), rows.index, names, copy=False)
    else:
        new = pd.DataFrame(dict(zip(names, columns, strict=True)), rows.index)
    return pd.concat([rows, new], axis=1)


def _as_frame(table: Any, options: ReadOptions) -> pd.DataFrame:
    if isinstance(table, pd.Series):
        table = table.to_dict()
    if isinstance(table, Mapping):
        table = pd.DataFrame(dict(table) if any(map(np.ndim, table.values())) else [table])
    elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        table = pd.DataFrame(table)
    if not isinstance(frame := to_pandas(table), pd.DataFrame):
        raise TypeError(
            "A table is a path, a data frame in memory, a dict or a list of dicts, and this is a "
            f"{type(table).__name__}. Make it a data frame, with named columns."
        )
    if not (frame.shape[1] if options.may_be_empty else frame.size):
        raise ValueError(f"The table has the shape {frame.shape}. Give rows and columns.")
    check_width(names := list(map(str, given := frame.columns.tolist())))
    return frame if names == given else frame.set_axis(names, axis=1)


def _in_pieces(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    step = max(1, _CELLS_AT_ONCE // frame.shape[1])
    for start in range(0, len(frame) or 1, step):
        yield frame.iloc[start : start + step] if step < len(frame) else frame
