"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phimap.data.frames import from_arrow
from phimap.tables.names import check_width


def read_parquet(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    """Yield the rows with their own types, about so many cells at a time."""
    try:
        # Nanoseconds, the default for Spark's INT96 times, wrap round after the year 2262.
        with pq.ParquetFile(
            path, pre_buffer=False, buffer_size=2**20, coerce_int96_timestamp_unit="us"
        ) as file:
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            check_width(names)
            start = 1
            for batch in file.iter_batches(max(1, cells // max(len(names), 1))):
                frame = from_arrow(batch.select(names))
                yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
                start += len(frame)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"It is damaged, or no Parquet file ({error}). Save it again.") from None
