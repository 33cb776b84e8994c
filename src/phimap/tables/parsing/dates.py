"""Dates and times of day, from text or typed values."""

import warnings
from collections import defaultdict
from datetime import timezone
from functools import lru_cache
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa

from phimap.data.frames import time_kind, to_days, zone_of
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import TEXT, refuse, tidy
from phimap.tables.parsing.numbers import is_typed_number, numbers

# Day and month in either order, then the year. With points the year 24 needs 01.02.24, since
# 1.2.24 is as likely a version.
_LOCAL = r"^([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.] ?([0-9]{4}|[0-9]{2})((?:,? |T).*)?$"
_VERSION = r"(?:[0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{2}"
_YEAR_FIRST = r"[0-9]{4}(?:[-/.][0-9]{1,2}[-/.][0-9]{1,2}(?:[ T].*)?|-[0-9]{2})"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_WORDED = (
    f"(?:[a-z]+,? )?(?:[0-9]{{1,2}}\\.?[- ]?{_MONTH}[-, ]*[0-9]{{2,4}}"
    f"|{_MONTH}[- ](?:[0-9]{{1,2}},? )?[0-9]{{4}})(?:,? [0-9]+:.*)?"
)
_YEAR, _MONTH_AND_NUMBER = "((?:19|20)[0-9]{2})", "([A-Za-z]{3})[- ]([0-9]{2})"
_WITH_OFFSET = r"^([0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9:.]+)([-+][0-9]{2}:?[0-9]{2}|Z)$"
_SLOT = r"[ T]([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? ?- ?([0-9]{1,2}):([0-9]{2})(?::[0-9]{2})?$"
_CELLS_FOR_A_ZONE = 2000
_CLOCK = r"(?i)^([01]?[0-9]|2[0-4])(?::([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?) ?([ap]m)?$"
_DOTTED_CLOCK = r"^([0-9]{1,2})\.([0-9]{2})\.([0-9]{2})$"
_SHORT_YEAR = f"(?i)^((?:[a-z]+,? )?[0-9]{{1,2}}\\.?[- ]?{_MONTH}[-, ]*)([0-9]{{2}})((?:,? .*)?)$"


def is_typed_date(column: pd.Series) -> bool:
    """Say whether the column holds points in time, and not their spelling."""
    return time_kind(column) == "date"


def plain_dates(column: pd.Series) -> np.ndarray | None:
    """Read a column of typed dates, or of those that a program wrote, quickly; else None."""
    if column.dtype != TEXT:
        return to_days(column) if is_typed_date(column) else None
    text = pa.array(column)
    try:
        text[:100].cast(pa.timestamp("us"))  # a cast is slow to fail
        microseconds = text.cast(pa.timestamp("us")).cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return np.array(microseconds, float) / 86_400_000_000


def days(column: pd.Series, notation: Notation) -> np.ndarray:
    """Give dates as days since 1970 (in UTC, if they name a zone), with NaN for gaps."""
    if (values := plain_dates(column)) is not None:
        if not notation.missing:
            return values
        if column.dtype != TEXT:  # a code such as 9999-12-31
            return np.where(np.isin(values, _gap_codes(notation.missing)), np.nan, values)
        return np.where(column.isin(notation.missing), np.nan, values)
    codes, distinct = pd.factorize(tidy(column, notation, dashes=True))
    refuse(
        column,
        np.append(_is_slot(pd.Series(distinct)), False)[codes],
        "which looks like a time slot. Keep its start only; or if it ends in a zone's offset, "
        "write the seconds too, as in 09:00:00-10:00.",
    )
    spelt = _spelt_out(pd.Series(distinct), notation.weeks)
    day_first, month_first = (np.append(values, np.nan)[codes] for values in date_readings(spelt))
    refuse(
        column,
        np.isnan(day_first) & np.isnan(month_first) & (codes >= 0),
        "which is not a date. Write it as 2024-12-31, or declare it a gap with --missing.",
    )
    if notation.day_first is None:
        refuse(
            column,
            np.abs(day_first - month_first) > 0,
            "where the day or the month may come first. Give --day-first or --month-first.",
        )
        return np.where(np.isnan(day_first), month_first, day_first)
    values, order = (day_first, "day") if notation.day_first else (month_first, "month")
    refuse(
        column,
        np.isnan(values) & (codes >= 0),
        f"but the {order} is taken to come first. Write all dates in one order, and name it with "
        "--day-first or --month-first.",
    )
    return values


def _is_slot(text: pd.Series) -> np.ndarray:
    """Mark times such as 13:00-14:00, whose end a parser would take for an offset from UTC."""
    if not text.str.contains(r":[0-9]{2} ?- ?[0-9]{1,2}:[0-9]{2}").any():
        return np.zeros(len(text), bool)
    parts = text.str.extract(_SLOT).astype(float).to_numpy()
    start, end = parts[:, 0] + parts[:, 1] / 60, parts[:, 3] + parts[:, 4] / 60
    is_short = np.isnan(parts[:, 2]) & (start < end)
    return (end > 12) | (is_short.all() & (start > 0))


def is_date_code(column: pd.Series, notation: Notation) -> bool:
    """Say whether a column of times has codes such as 202312, 2023-W52, 2023Q4 or Dec-23."""
    text = pd.Series(tidy(column, notation, dashes=True).dropna().unique())
    if len(text) and text.str.fullmatch(_MONTH_AND_NUMBER).all():
        months, numbers = text.str[:3].str.lower(), text.str[-2:].astype(int)
        # If consecutive rows mostly share a month, the number may be a day and not a year.
        if numbers.max() <= 31 and (months == months.shift()).mean() > 0.5:
            cause = "which may be a month and a year, or a month and a day. Write it as 2024-12-31."
            refuse(column, column.notna().to_numpy(), cause)
    spelt = _spelt_out(text, has_weeks(column, notation))
    return bool(len(text) and (spelt != text).all() and np.isfinite(date_readings(spelt)[0]).all())


def has_weeks(column: pd.Series, notation: Notation) -> bool:
    """Say whether codes of six digits are years and weeks, since they cannot be months."""
    return bool(tidy(column, notation).str.fullmatch(f"{_YEAR}(?:1[3-9]|[2-5][0-9])").any())


def _spelt_out(text: pd.Series, weeks: bool) -> pd.Series:
    """Rewrite the codes that mean a date only where one is expected."""
    if weeks or text.str.contains("[0-9]-?W[0-9]").any():
        year, week = (own for _, own in text.str.extract(f"^{_YEAR}(?:-?W)?([0-9]{{2}})$").items())
        mondays = pd.to_datetime(year + week + "1", format="%G%V%u", errors="coerce")
        text = mondays.dt.strftime("%Y-%m-%d").astype(TEXT).fillna(text)
    text = text.str.replace(f"^{_YEAR}([0-9]{{2}})$", r"\1-\2", regex=True)
    text = text.str.replace(f"^{_YEAR}([0-9]{{2}})([0-9]{{2}})$", r"\1-\2-\3", regex=True)
    for quarter in range(4):
        text = text.str.replace(
            f"^{_YEAR}[- ]?[Qq]{quarter + 1}$", rf"\1-{3 * quarter + 1:02}", regex=True
        )
    return text.str.replace(f"^{_MONTH_AND_NUMBER}$", r"1 \1 \2", regex=True)


def zone_in(column: pd.Series) -> str | None:
    """Give the dates' zone. Offsets that change get the rule of most zones that have them all."""
    if is_typed_date(column):
        return zone_of(column.dtype)
    text = column.dropna().astype(str).iloc[:: len(column) // _CELLS_FOR_A_ZONE + 1]
    clock, offset = (part for _, part in text.str.extract(_WITH_OFFSET).items())
    if not len(text) or offset.isna().any():
        return None
    utc, clock = (
        pd.DatetimeIndex(pd.to_datetime(each, format="ISO8601", utc=True)) for each in (text, clock)
    )
    if offset.nunique() > 1:
        later, alike = pd.date_range(utc.max(), periods=110, freq="W"), defaultdict(list)
        for name in sorted(available_timezones()):
            if (utc.tz_convert(name).tz_localize(None) == clock.tz_localize(None)).all():
                alike[tuple(later.tz_convert(name).hour)].append(name)
        if names := max(alike.values(), key=len, default=None):
            regions = [name.partition("/")[0] for name in names]
            return names[regions.index(max(regions, key=regions.count))]
    return str(timezone((clock - utc)[utc.argmax()]))


@lru_cache
def _gap_codes(missing: tuple[str, ...]) -> np.ndarray:
    return np.intersect1d(*date_readings(pd.Series(missing, dtype=TEXT)))


def date_readings(text: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Read tidy text with the day first, and with the month first. NaN where it cannot be."""
    clear = text.str.fullmatch(_YEAR_FIRST) | text.str.fullmatch(f"(?i)(?:{_WORDED})")
    day_first = _parse(text.where(clear))
    month_first = day_first.copy()
    local = (text.str.fullmatch(_LOCAL) & ~text.str.fullmatch(_VERSION)).to_numpy(bool)
    if local.any():
        a, b, year, rest = (part for _, part in text[local].str.extract(_LOCAL).items())
        year = _in_full(year)
        for values, day, month in [(day_first, a, b), (month_first, b, a)]:
            date = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2)
            valid = pd.to_datetime(date, format="%Y-%m-%d", errors="coerce").notna()
            values[local] = _parse((date + rest.fillna("").str.lstrip(",")).where(valid))
    return day_first, month_first


def _parse(text: pd.Series) -> np.ndarray:
    values = to_days(pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True))
    rest = np.isnan(values) & text.notna().to_numpy()
    # The lenient parser would swap month and day to make sense of 2024-13-01.
    rest &= ~text.str.match(r"[0-9]{4}[-/.](?:1[3-9]|[2-9][0-9])").to_numpy(bool)
    if rest.any():
        # It would also put a short year near today, and take GMT+3 for three hours behind GMT.
        before, year, after = (part for _, part in text[rest].str.extract(_SHORT_YEAR).items())
        text = (before + _in_full(year) + after).fillna(text[rest])
        text = text.str.replace(
            r"(?i) ?(?:GMT|UTC) ?([-+][0-9:]+)(?: \(.*\))?$", r" \1", regex=True
        )
        with warnings.catch_warnings(action="ignore"):
            worded = pd.to_datetime(text, format="mixed", errors="coerce", utc=True)
        values[rest] = to_days(worded)
    return values


def _in_full(year: pd.Series) -> pd.Series:
    """Put years of two digits between 1969 and 2068, as POSIX does."""
    return year.mask(year.str.len() == 2, ("20" + year).where(year < "69", "19" + year))


def as_dates(values: np.ndarray) -> np.ndarray:
    """Turn days since 1970 back into dates, to the millisecond."""
    return np.round(values * 86_400_000).astype("datetime64[ms]")


def hours(column: pd.Series, notation: Notation) -> np.ndarray:
    """Give times of day as hours since midnight, with NaN for gaps. Numbers are hours already."""
    if is_typed_number(column):
        return numbers(column, notation)
    codes, distinct = pd.factorize(tidy(column, notation, dashes=True))
    values = np.append(clock_reading(pd.Series(distinct)), np.nan)[codes]
    refuse(
        column,
        np.isnan(values) & (codes >= 0),
        "which is not a time of day. Write it as 23:59, or declare it a gap with --missing.",
    )
    return values


def clock_reading(text: pd.Series) -> np.ndarray:
    """Read tidy text as a time of day, in hours. NaN where it cannot be."""
    text = text.str.replace(_DOTTED_CLOCK, r"\1:\2:\3", regex=True)
    parts = text.where(text.str.contains(":", regex=False)).str.extract(_CLOCK)
    hour, minute, second = parts[[0, 1, 2]].astype(float).to_numpy().T
    half = parts[3].fillna("").str.lower().to_numpy()
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    return hour + minute / 60 + np.nan_to_num(second) / 3600


def day_orders(column: pd.Series, notation: Notation) -> set[bool]:
    """Give the answers to "is the day first?" that a column of dates cannot do without."""
    text = pd.Series(tidy(column, notation, dashes=True).dropna().unique())
    if 2 * text.str.fullmatch(_LOCAL).sum() <= len(text):
        return set()
    day, month = (~np.isnan(values) for values in date_readings(text))
    if 2 * (day | month).sum() <= len(text):
        return set()
    return {first for first, only in [(True, day & ~month), (False, month & ~day)] if only.any()}
