"""Parquet files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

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
        for batch in _of_folder(path.resolve(), cells) if path.is_dir() else _of_file(path, cells):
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
    files = sorted(dataset.dataset(path, pa.schema([]), reading).files, key=_by_numbers)
    types: dict[str, dict[pa.DataType, None]] = defaultdict(dict)
    for file in files:
        for field in dataset.dataset(file, format=reading).schema:
            types[field.name][field.type] = None
    fields = {name: _holding_all(list(own)) for name, own in types.items()}
    keys = {name: fields.get(name, own) for name, own in _keys(path, files).items()}
    parts = dataset.dataset(
        files,
        pa.schema(fields | keys),
        reading,
        partitioning=dataset.partitioning(pa.schema(keys), flavor="hive"),
        partition_base_dir=str(path),
    )
    names = _names(parts.schema)
    for batch in parts.to_batches(batch_size=max(1, cells // max(len(names), 1))):
        yield pa.table({name: batch[stored] for stored, name in names.items()})


def _by_numbers(name: str) -> list[str | int]:
    """Give a key that sorts part 2 before part 10."""
    return [int(each) if j % 2 else each for j, each in enumerate(re.split("([0-9]+)", name))]


def _holding_all(types: list[pa.DataType]) -> pa.DataType:
    """Give the type for a column whose parts have these. Text holds what nothing else does."""
    schemas = [pa.schema({"column": each}) for each in types]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.large_string()


def _keys(path: Path, files: list[str]) -> dict[str, pa.DataType]:
    """Give the columns in the folders' names. They are numbers only if that loses nothing."""
    types: dict[str, pa.DataType] = {}
    for folder in (name for file in files for name in Path(file).relative_to(path).parts[:-1]):
        name, is_key, value = folder.partition("=")
        if is_key and re.fullmatch("0|-?[1-9][0-9]{0,17}|__HIVE_DEFAULT_PARTITION__", value):
            types.setdefault(unquote(name), pa.int64())
        elif is_key:
            types[unquote(name)] = pa.string()
    return types


def _names(schema: pa.Schema) -> dict[str, str]:
    """Give the stored columns' names. An index without one is left out if it only counts rows."""
    check_width(schema.names)
    own = [name for name in schema.names if not _NAMELESS.fullmatch(name)]
    index = [
        f.name for f in schema if _NAMELESS.fullmatch(f.name) and not pa.types.is_integer(f.type)
    ]
    names = distinct([*own, *(f"column_{j + 1}" for j in range(len(index)))])
    return dict(zip([*own, *index], names, strict=True))
