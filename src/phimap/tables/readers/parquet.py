"""Parquet files."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phimap.data.frames import from_arrow
from phimap.tables.names import check_width, distinct

_NAMELESS = re.compile(r"__(index_level_\d+|null_dask_index)__")


def read_parquet(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    """Yield the rows with their own types, about so many cells at a time."""
    try:
        start = 1
        for batch in _of_folder(path, cells) if path.is_dir() else _of_file(path, cells):
            frame = from_arrow(batch)
            yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
            start += len(frame)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"It is damaged, or no Parquet file ({error}). Save it again.") from None


def _of_file(path: Path, cells: int) -> Iterator[pa.Table | pa.RecordBatch]:
    # Nanoseconds, the default for Spark's INT96 times, wrap round after the year 2262.
    with pq.ParquetFile(
        path, pre_buffer=False, buffer_size=2**20, coerce_int96_timestamp_unit="us"
    ) as file:
        schema, done = file.schema_arrow, 0
        names, n_rows = _names(schema), file.metadata.num_rows
        # pandas stores an evenly spaced index as its ends alone.
        ranges = {
            str(index["name"]): steps
            for index in (schema.pandas_metadata or {}).get("index_columns", [])
            if isinstance(index, dict) and index["name"] not in (None, *schema.names)
            if len(steps := range(index["start"], index["stop"], index["step"])) == n_rows
        }
        batches = file.iter_batches(max(1, cells // max(len(names), 1)))
        for batch in batches if n_rows else [schema.empty_table()]:
            columns = {name: batch[stored] for stored, name in names.items()}
            own = slice(done, done := done + len(batch))
            yield pa.table(columns | {name: list(steps[own]) for name, steps in ranges.items()})


def _of_folder(path: Path, cells: int) -> Iterator[pa.Table]:
    """Read the parts that Spark or Dask writes, with the columns that name their folders."""
    from pyarrow import dataset

    reading = dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    parts = dataset.dataset(path, format=reading, partitioning="hive")
    names = _names(parts.schema)
    for batch in parts.to_batches(batch_size=max(1, cells // max(len(names), 1))):
        yield pa.table({name: batch[stored] for stored, name in names.items()})


def _names(schema: pa.Schema) -> dict[str, str]:
    """Give the stored columns' names. An index without one is left out if it only counts rows."""
    check_width(schema.names)
    own = [name for name in schema.names if not _NAMELESS.fullmatch(name)]
    index = [
        f.name for f in schema if _NAMELESS.fullmatch(f.name) and not pa.types.is_integer(f.type)
    ]
    names = distinct([*own, *(f"column_{j + 1}" for j in range(len(index)))])
    return dict(zip([*own, *index], names, strict=True))
