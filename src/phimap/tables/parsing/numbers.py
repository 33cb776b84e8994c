"""Numbers, from text or typed values, with no guess left unspoken.

A cell that can be read in one way only is read so, whatever its neighbours are. `Notation`
decides the others, such as 1,234; where it does not, the error names the cell and the option.
"""

import re
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from phimap.data.frames import to_seconds
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import GAPS, TEXT, refuse, tidy

LARGEST = 1e150  # a GP squares its inputs

_PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_POINT = _PLAIN + r"|[-+]?[1-9][0-9]{0,2}(?:[, '’][0-9]{2,3})*[, '’][0-9]{3}(?:\.[0-9]*)?"
_COMMA = (
    r"[-+]?(?:[0-9]+(?:,[0-9]+)?|,[0-9]+)(?:[eE][-+]?[0-9]+)?"
    r"|[-+]?[1-9][0-9]{0,2}(?:[. '’][0-9]{3})+(?:,[0-9]+)?"
)


def is_typed_number(column: pd.Series) -> bool:
    """Say whether the column holds real numbers or truth values, and not their spelling."""
    return column.dtype.kind in "biuf"


def readings(text: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Read tidy text with a decimal point, and with a decimal comma. NaN where it cannot be."""
    text = text.str.replace("−", "-").str.replace(r" ?[$€£¥₹] ?", "", regex=True)
    text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    text = text.str.replace(r"^([^-]+)-$", r"-\1", regex=True)
    text = text.str.replace(r"^([^eE]*[0-9]) ?%$", r"\1e-2", regex=True)
    point = text.where(text.str.fullmatch(f"(?:{_POINT})"))
    comma = text.where(text.str.fullmatch(f"(?:{_COMMA})"))
    return (
        _cast(pa.array(point.str.replace("[, '’]", "", regex=True))),
        _cast(pa.array(comma.str.replace("[. '’]", "", regex=True).str.replace(",", "."))),
    )


def _cast(text: pa.Array) -> np.ndarray:
    return np.array(pc.cast(text, pa.float64()), float)


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """Read a column of typed numbers, or of text that a program wrote, quickly; else None."""
    if is_typed_number(column):
        return np.array(column.array, float)
    if column.dtype.kind == "m":
        return to_seconds(column)
    if column.dtype != TEXT:
        values = typed_cells(column)
        return values if column.isna().sum() == np.isnan(values).sum() else None
    text = pa.array(column)
    text = pc.if_else(pc.is_in(text, pa.array(GAPS, text.type)), None, text)
    try:
        _cast(text[:100])  # a cast is slow to fail
        return _cast(text)
    except pa.ArrowInvalid:
        return None


def typed_cells(column: pd.Series) -> np.ndarray:
    """Give the numbers and durations among cells of any type, and NaN for the other cells."""
    values = np.full(len(column), np.nan)
    if types.infer_dtype(column) != "string":
        for i, cell in enumerate(column.to_numpy(object)):
            if isinstance(cell, timedelta | np.timedelta64):
                values[i] = pd.Timedelta(cell).total_seconds()
            elif isinstance(cell, Real | Decimal | np.bool_):
                values[i] = cell
    return values


def numbers(column: pd.Series, notation: Notation) -> np.ndarray:
    """Give a column as float64, with NaN for gaps, or an error that names the cell in the way."""
    is_plain = notation.decimal in (None, ".") or column.dtype != TEXT
    values = plain_numbers(column) if is_plain else None
    if values is None:
        typed = typed_cells(column)  # they never go through text, which has a notation
        text = tidy(column, notation, dashes=True).where(np.isnan(typed))
        point, comma = readings(text)
        if notation.decimal in (None, "both"):
            torn = np.abs(point - comma) > 0
            if notation.decimal is None:
                torn &= text.str.contains(",", regex=False).to_numpy(bool)
            refuse(
                column,
                torn,
                "where the mark may set off decimals or thousands. Give the decimal mark, as "
                "--decimal . or --decimal ,",
            )
        first, second = (comma, point) if notation.decimal == "," else (point, comma)
        values = np.where(np.isnan(typed), np.where(np.isnan(first), second, first), typed)
        truth = text.str.lower()
        values[truth.eq("true").to_numpy()], values[truth.eq("false").to_numpy()] = 1, 0
        refuse(
            column,
            np.isnan(values) & text.notna().to_numpy(),
            "which is not a number. Correct it, or declare it a gap with --missing. A column of "
            "names or codes needs --categorical.",
        )
    if notation.missing:
        codes = _gap_codes(notation.missing)
        if column.dtype.kind == "f":  # as the column's own precision rounds them
            with np.errstate(over="ignore"):
                codes = codes.astype(f"f{column.dtype.itemsize}")
        values[np.isin(values, codes)] = np.nan
    refuse(
        column,
        np.abs(values) > LARGEST,
        f"which is past the limit of {LARGEST:g}. Correct it, or declare it a gap with --missing.",
    )
    return values


@lru_cache
def _gap_codes(missing: tuple[str, ...]) -> np.ndarray:
    point, comma = readings(tidy(pd.Series(missing, dtype=TEXT), Notation()))
    infinite = [float(code) for code in missing if re.fullmatch("[-+]?inf", code.lower())]
    return np.array([*np.where(np.isnan(point), comma, point), *infinite])


def decimal_marks(column: pd.Series, notation: Notation) -> set[str]:
    """Give the decimal marks that a column of numbers, written as text, cannot do without."""
    if (values := plain_numbers(column)) is not None:
        fractions = pa.array(column).filter(pa.array(np.abs(values) > np.floor(np.abs(values))))
        torn = pc.match_substring_regex(fractions, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
        return set() if np.all(torn) else {"."}
    text = tidy(column, notation, dashes=True).dropna()
    if not text.str.contains(r"[.,]\d").any():
        return set()
    point, comma = (~np.isnan(values) for values in readings(text))
    if 2 * (point | comma).sum() < len(text):
        return set()
    return {mark for mark, only in [(".", point & ~comma), (",", comma & ~point)] if only.any()}
