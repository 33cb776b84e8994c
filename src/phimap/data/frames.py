"""The one way in for data frames: any library's becomes pandas, by column name and type."""

from datetime import timezone
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("us")


def to_pandas(X: Any) -> Any:
    """Give a polars, Arrow or other frame in memory as pandas, and anything else as it is."""
    if isinstance(X, pd.DataFrame | np.ndarray):
        return X
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return X
    wide = [name for name, kind in frame.schema.items() if kind in (nw.Int128, nw.UInt128)]
    if wide:  # Arrow has no such integers
        frame = frame.with_columns(nw.col(wide).cast(nw.Float64))
    return from_arrow(frame.to_arrow())


def from_arrow(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Give Arrow's columns with types that keep their values."""
    # Python's times of day end at microseconds.
    columns = [
        column.cast(pa.time64("us"), safe=False) if pa.types.is_time64(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names).to_pandas(
        date_as_object=False, types_mapper=_exact_integers
    )


def _exact_integers(kind: pa.DataType) -> pd.ArrowDtype | None:
    """Keep long identifiers whole, which a gap would otherwise turn into floats."""
    return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None


def time_kind(column: pd.Series) -> str | None:
    """Give "date" or "duration" if the column holds those, and not their spelling."""
    if column.dtype.kind in "biuf":
        return None
    if column.dtype.kind in "Mm":
        return "date" if column.dtype.kind == "M" else "duration"
    found = types.infer_dtype(column)
    if found in ("date", "datetime", "datetime64", "period"):
        return "date"
    return "duration" if found in ("timedelta", "timedelta64") else None


def to_days(dates: pd.Series) -> np.ndarray:
    """Give days since 1970, in UTC if the dates have a zone, with NaN for gaps."""
    if isinstance(dates.dtype, np.dtype) and dates.dtype.kind == "M":  # twenty times as quick
        return (dates.to_numpy().astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    if types.infer_dtype(dates) == "period":
        dates = pd.Series(pd.PeriodIndex(dates).to_timestamp())
    since = pd.to_datetime(dates, utc=True).dt.as_unit("us") - _EPOCH
    return (since / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan, copy=True)


def zone_of(dtype: Any) -> str | None:
    """Give the name of typed dates' zone, if they have one that pandas would know again."""
    zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    if isinstance(zone, str):
        return zone
    if isinstance(zone, timezone):
        return str(timezone(zone.utcoffset(None)))
    return getattr(zone, "key", getattr(zone, "zone", None))


def local_days(days: np.ndarray, zone: str | None) -> np.ndarray:
    """Give what a zone's clocks show at some days since 1970."""
    if zone is None:
        return days
    # Beyond the centuries that have rules, the offset only needs to be finite.
    utc = pd.to_datetime(np.round(np.clip(days, -1e5, 1e5) * 86_400), unit="s", utc=True)
    offsets = utc.tz_convert(zone).tz_localize(None) - utc.tz_localize(None)
    return days + offsets.total_seconds().to_numpy() / 86_400


def to_seconds(durations: pd.Series) -> np.ndarray:
    """Give seconds, with NaN for gaps."""
    seconds = pd.to_timedelta(durations).dt.total_seconds()
    return seconds.to_numpy(float, na_value=np.nan, copy=True)


def times_as_numbers(X: Any) -> tuple[Any, dict[int, str]]:
    """Give X with its dates in days and its durations in seconds, and those columns' kinds."""
    frame = X = to_pandas(X)
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "MmO":
        frame = pd.DataFrame(X)
    if not isinstance(frame, pd.DataFrame):
        return X, {}
    others = (j for j, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf")
    kinds = {j: kind for j in others if (kind := time_kind(frame.iloc[:, j]))}
    if not kinds:
        return X, {}
    frame = frame.copy(deep=False)
    for j, kind in kinds.items():
        frame.isetitem(j, (to_days if kind == "date" else to_seconds)(frame.iloc[:, j]))
    return frame, kinds


def to_matrix(X: Any) -> np.ndarray:
    """Give rows in memory as an array, with their times as numbers."""
    X, _ = times_as_numbers(X)
    if isinstance(X, pd.DataFrame) and not all(isinstance(kind, np.dtype) for kind in X.dtypes):
        return X.to_numpy(float, na_value=np.nan)
    return np.asanyarray(X)
