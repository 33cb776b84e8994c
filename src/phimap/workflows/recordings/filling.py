"""The work of ``phimap fill``: a table with the model's best guess in each gap."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from phimap.data.sources import read
from phimap.tables.columns import Category, Column
from phimap.tables.encoder import encoding_of
from phimap.tables.given import beside
from phimap.tables.names import find_columns
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import labels
from phimap.tables.parsing.notation import settle
from phimap.workflows.recordings.model import RecordingModel, rescales, rows_of


def filled(
    model: Any, chunks: Callable[[], Iterable[pd.DataFrame]], given: Notation
) -> Iterator[pd.DataFrame]:
    """Yield the rows, with a last column that names those which were filled in each."""
    if not isinstance(model, RecordingModel):
        raise ValueError("This needs a model of the table's columns. Make one with phimap fit-rbm.")
    encoding, end, roles = encoding_of(model.encoder), 0, ["group"] * rescales(model)
    marks = encoding.gap_marks
    with rows_of(model, (("", own) for own in chunks()), given, on_disk=True, roles=roles) as rows:
        for chunk in chunks():
            part, names = slice(end, end := end + len(chunk)), find_columns(encoding.names, chunk)
            notation = settle(chunk[names], given).otherwise(encoding.notation)
            pairs = list(zip(encoding.columns, names, strict=True))
            gaps = np.transpose([_gaps(c, chunk[name], notation) for c, name in pairs])
            X = np.where(gaps[:, encoding.owners], np.nan, read(rows.X, part))
            # A guess is a value, so any feature that marks a gap is 0 for it.
            X[:, marks] = np.nan_to_num(X[:, marks])
            X = model.rbm.impute(X, mean=True)
            if model._scaling is not None:
                ends = None if rows.ends is None else rows.ends[rows.known.groups[part]]
                X = model._scaling.undone(X, ends)
            guesses, chunk = encoding.collapse(X), chunk.copy()
            for (column, name), own, values in zip(pairs, gaps.T, guesses.T, strict=True):
                chunk[name] = _with(chunk[name], own, column, values[own], notation)
            marked = ["; ".join(np.array(names)[own]) for own in gaps]
            yield beside(chunk, {"filled": pd.Series(marked, dtype="string")})


def _gaps(column: Column, cells: pd.Series, notation: Notation) -> np.ndarray:
    if isinstance(column, Category):
        return labels(cells, notation).isna().to_numpy()
    # A word among the numbers, such as T for a trace, is no gap.
    is_word = cells.isin(column.words).to_numpy() if column.words else False
    return np.isnan(column.parse(cells, notation)) & ~np.asarray(is_word)


def _with(
    cells: pd.Series, gaps: np.ndarray, column: Column, values: np.ndarray, notation: Notation
) -> pd.Series:
    """Put values into a column: as text where the file has text, and otherwise in their type."""
    guesses: Any = column.spell(values)
    if cells.dtype.kind in "iuf":
        cells, guesses = cells.astype(float), guesses.astype(float)
    elif cells.dtype.kind == "M":
        guesses = pd.DatetimeIndex(guesses, tz=cells.dt.tz and "UTC").as_unit(cells.dt.unit)
    else:
        has_commas = notation.decimal == "," and not isinstance(column, Category)
        guesses = [column.show(own).replace(".", "," if has_commas else ".") for own in values]
        cells = cells.astype(object)
    cells = cells.copy()
    cells[gaps] = guesses
    return cells
