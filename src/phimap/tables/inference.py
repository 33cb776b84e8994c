"""Telling what kind of column some cells are. A column of mostly numbers is one of numbers."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api import types

from phimap.tables.columns import Category, Column, Quantity
from phimap.tables.names import quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import labels, refuse, tidy
from phimap.tables.parsing.dates import clock_reading, date_readings, days, hours, is_typed_date
from phimap.tables.parsing.numbers import numbers, plain_numbers, readings, typed_cells

MAX_CATEGORIES = 100_000
_LOOKED_AT = 1000  # distinct values
_ENOUGH_TO_TELL = 20  # rows or distinct values, below which no column passes for an identifier
# Numbers with words among them are codes if they have few values, or many words in many rows.
_FEW_VALUES, _FEW_WORDS, _MISTYPED = 32, 3, 0.02
_SEASON_OR_RATIO = r"(?:19|20)([0-9]{2})[-/]([0-9]{2})|1 ?: ?[0-9]+"
_NAMES_A_ROW = r"(?i:(.*[\W_])?(id|index|idx|key|uuid)|unnamed: 0)|.*[a-z]I[dD]"
_COUNTS_TIME = r"(?i)[tx]|.*(time|step|epoch|frame|second|minute|hour|day|week|month|year).*"
_WITH_UNIT = r"[-+]?[0-9][0-9.,' ]*?[^0-9.,' ][^0-9]{0,7}[23]?"


def kind_of(cells: pd.Series, notation: Notation) -> str:
    """Give "number", "date", "time of day" or "text"."""
    if is_typed_date(cells):
        return "date"
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "text"
    if types.is_complex_dtype(cells):
        raise ValueError(f"Complex data not supported: split column {quoted(cells.name)} in two.")
    if plain_numbers(cells) is not None:
        return "text" if _are_codes(cells) else "number"
    typed = ~np.isnan(typed_cells(cells))
    text = tidy(cells, notation, dashes=True)
    if 2 * text[typed].nunique() > text.nunique():
        return "number"
    text = text.dropna().drop_duplicates()
    text = text.iloc[:: max(1, len(text) // _LOOKED_AT)].reset_index(drop=True)
    if not len(text):
        return "number"
    if _are_seasons_or_ratios(text):
        return "text"
    read = {"number": readings, "date": date_readings, "time of day": lambda t: [clock_reading(t)]}
    shares = {kind: np.isfinite(read[kind](text)).any(axis=0).mean() for kind in read}
    # A tie goes to the stricter kind, which is listed later: 18.00.00 is a time, not a number.
    kind = max(reversed(shares), key=shares.__getitem__)
    if shares[kind] > 0.5:
        return kind
    units = text[text.str.fullmatch(_WITH_UNIT)].str.replace(r"^[-+0-9.,' ]+", "", regex=True)
    if len(text) >= _ENOUGH_TO_TELL and units.nunique() <= 3 and len(units) > 0.4 * len(text):
        refuse(
            cells,
            tidy(cells, notation).str.fullmatch(_WITH_UNIT).to_numpy(bool),
            "which looks like a number with a unit. Remove the units, or if these are names, give "
            "--categorical.",
        )
    return "text"


def _are_codes(cells: pd.Series) -> bool:
    """Say whether some cells, such as 007 and 7, differ only in their leading zeros."""
    if not types.is_string_dtype(cells):
        return False
    text = cells.iloc[:_LOOKED_AT].dropna().drop_duplicates()
    return bool(text.str.isdigit().all() and text.str.lstrip("0").duplicated().any())


def _are_seasons_or_ratios(text: pd.Series) -> bool:
    """Tell 2008-09 from a month, and 1:20 from a time of day, by all the values being so."""
    if len(text) < 2 or not text.str.fullmatch(f"(?:{_SEASON_OR_RATIO})").all():
        return False
    first, second = text.str.extract(_SEASON_OR_RATIO).astype(float).to_numpy().T
    return bool(np.isnan(first).all() or ((first + 1) % 100 == second).all())


def infer_column(
    cells: pd.Series, notation: Notation, kind: str | None, is_alone: bool
) -> Column | str:
    """Give what to make of a column, or the reason to leave it out. A given `kind` is kept."""
    name, found, words = str(cells.name), kind or kind_of(cells, notation), pd.Series()
    if not kind and found == "number" and len(words := _words_among_numbers(cells, notation)):
        n_values, is_common = tidy(cells, notation).nunique(), len(words) > _MISTYPED * len(cells)
        if n_values <= _FEW_VALUES or (words.nunique() > _FEW_WORDS and is_common):
            found = "text"
        elif words.duplicated(keep=False).all():  # A word that comes once is likely a slip.
            cells = cells.mask(tidy(cells, notation).isin(words))
    if found == "text":
        is_ordered = isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered
        order = labels(pd.Series(cells.cat.categories), notation) if is_ordered else None
        column = Category.of(name, labels(cells, notation), order)
        n_levels, n_filled = np.count_nonzero(column.counts), column.counts.sum()
        if n_levels + bool(column.n_gaps) < 2:
            return "constant" if n_levels else "empty"
        is_unique = n_levels > n_filled / 2 and n_levels >= min(_ENOUGH_TO_TELL, n_filled)
        if is_unique and len(words):  # It holds amounts after all, so this names the cell.
            numbers(cells, notation)
        if is_unique and not (kind or is_ordered):
            return "an identifier or free text, as most of its values differ"
        if n_levels > MAX_CATEGORIES:
            raise ValueError(
                f"Column {quoted(name)} has {n_levels:,} categories; the limit is "
                f"{MAX_CATEGORIES:,}. Merge the rare ones, or leave it out with --drop."
            )
        return column
    values = {"number": numbers, "date": days, "time of day": hours}[found](cells, notation)
    if np.isnan(values).all():
        return "empty"
    if not kind and (values == values[0]).all():
        return "constant"
    if not kind and not is_alone and found == "number" and _numbers_rows(values, cells):
        return "an identifier, as it only numbers the rows"
    return replace(Quantity.of(name, found, values), words=tuple(words.unique()))


def _words_among_numbers(cells: pd.Series, notation: Notation) -> pd.Series:
    """Give the cells of a column of numbers that are none, such as 3+ or V57."""
    if plain_numbers(cells) is not None:
        return pd.Series()
    text = tidy(cells, notation, dashes=True)[np.isnan(typed_cells(cells))].dropna()
    return text[np.isnan(readings(text)).all(axis=0) & ~text.str.fullmatch("(?i)true|false")]


def _numbers_rows(values: np.ndarray, cells: pd.Series) -> bool:
    n, name = len(values), str(cells.name)
    if n < _ENOUGH_TO_TELL or (values % 1 != 0).any() or len(np.unique(values)) < n:
        return False
    if re.fullmatch(_NAMES_A_ROW, name):
        return True
    # Of a sample from a large file, only the rows' own numbers show a count.
    follows = types.is_integer_dtype(cells.index) and np.abs(values - cells.index).max() <= 2
    counts = follows or 0 <= values.min() < values.max() <= 1.3 * n
    return bool(counts) and not re.fullmatch(_COUNTS_TIME, name)
