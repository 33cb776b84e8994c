"""Cells as tidy text and as labels, and the error that points to one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from phimap.tables.names import quoted
from phimap.tables.options import Notation

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)

GAPS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", "<NA>", r"\N"]
# These could be categories, but never numbers or dates.
_DASHES = ["-", "--", "–", "—", ".", "?", "na", "NAN", "None", "none"]


def refuse(column: pd.Series, bad: np.ndarray, problem: str) -> None:
    """Raise an error that points to the first bad cell, if there is one."""
    if bad.any():
        first, others = int(bad.argmax()), int(bad.sum()) - 1
        more = f" (and the like in {others:,} more)" if others else ""
        raise ValueError(
            f"Column {quoted(column.name)} has {quoted(column.iloc[first])} in row "
            f"{column.index[first]}{more}, {problem}"
        )


def tidy(
    column: pd.Series, notation: Notation, dashes: bool = False, gaps: Sequence[str] = GAPS
) -> pd.Series:
    """Give cells as text in one Unicode form, single-spaced, with NaN for gaps."""
    text = column if column.dtype == TEXT else column.astype(object).map(_spell, "ignore")
    text = text.astype(TEXT)
    if text.str.contains(r"[^ -~]|  ").any():
        plain = text.str.normalize("NFKC")
        if dashes:  # in a number or a date, a power or a footnote must not become one more digit
            is_marked = pc.match_substring_regex(pa.array(text), r"\p{No}").fill_null(False)
            plain = plain.mask(np.asarray(is_marked), text)
        text = plain.str.replace("[\\s\0\u200b\ufeff]+", " ", regex=True)
    text = text.str.strip()
    return text.mask(text.isin([*gaps, *notation.missing, *_DASHES * dashes]))


def _spell(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.encode(errors="replace").decode()


def labels(column: pd.Series, notation: Notation, gaps: Sequence[str] = GAPS) -> pd.Series:
    """Give cells as the names of categories. 1.0 is 1, and TRUE is true, in any format."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, pa.ArrowException):  # lists and the like
        codes, distinct = pd.factorize(tidy(column, notation, gaps=gaps))
    text = tidy(pd.Series(distinct), notation, gaps=gaps)
    plain = text.str.replace(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", regex=True)
    plain = plain.mask(plain == "-0", "0")
    plain = plain.mask(text.str.fullmatch("true|false", case=False), text.str.lower())
    plain = plain.mask(plain.isin(notation.missing))
    if distinct.dtype.kind == "f":  # a float32 is spelt as the code only in its own precision
        plain = plain.mask(np.isin(distinct.to_numpy().astype(str), notation.missing))
    return pd.Series(plain.array.take(codes, allow_fill=True), column.index, name=column.name)


def as_known(text: pd.Series, known: Sequence[str]) -> pd.Series:
    """Respell labels that a program has changed, where only one known label can be meant.

    Read as a number, 02134 comes back as 2134 and 1.10 as 1.1. Our own output has an apostrophe
    before a formula.
    """
    levels = pd.Series(known, dtype=TEXT)
    if not (is_new := text.notna() & ~text.isin(levels)).any():
        return text
    meant = levels.set_axis(_bare(levels))
    found = _bare(text[is_new]).map(meant[~meant.index.duplicated(keep=False)])
    respelt = text.copy()
    respelt[is_new.to_numpy()] = np.where(found.isna(), text[is_new], found)
    return respelt


def _bare(text: pd.Series) -> pd.Series:
    text = text.str.removeprefix("'").str.replace(r"^0+([0-9]+(?:\.[0-9]+)?)$", r"\1", regex=True)
    return text.str.replace(r"^(-?[0-9]+\.[0-9]*[1-9])0+$", r"\1", regex=True)
