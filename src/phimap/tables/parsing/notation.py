"""Settling a table's notation by its own values, and reading a table that is all numbers."""

from dataclasses import replace

import numpy as np
import pandas as pd

from phimap.tables.options import Notation
from phimap.tables.parsing.cells import TEXT, tidy
from phimap.tables.parsing.dates import day_orders, plain_dates
from phimap.tables.parsing.numbers import decimal_marks, numbers, plain_numbers


def settle(frame: pd.DataFrame | dict[str, pd.Series], notation: Notation) -> Notation:
    """Answer a notation's open questions where the table's text allows one answer only.

    One 2,5 shows what 1,234 means in every column, and one 31/01/2024 what 01/02/2024 means.
    """
    marks, orders = set(), set()
    for _, column in frame.items():
        if column.dtype.kind not in "OU":
            continue
        if column.dtype != TEXT:  # typed cells among the text say nothing of its notation
            column = column[[isinstance(cell, str) for cell in column]].astype(object)
            column = tidy(column, notation)
        if plain_dates(column) is not None:
            continue
        if notation.decimal is None:
            marks |= decimal_marks(column, notation)
        if notation.day_first is None and plain_numbers(column[:100]) is None:
            orders |= day_orders(column, notation)
    decimal = "both" if len(marks) > 1 else next(iter(marks), None)
    day_first = orders.pop() if len(orders) == 1 else None
    return notation.otherwise(replace(notation, decimal=decimal, day_first=day_first))


def as_numbers(frame: pd.DataFrame, notation: Notation) -> np.ndarray:
    """Give a table of numbers as a float64 matrix, with NaN for gaps.

    Raises
    ------
    ValueError
        If a cell is no number. It names the column, the row and the option that settles it.
    """
    notation, out = settle(frame, notation), np.empty(frame.shape)
    for j, (_, column) in enumerate(frame.items()):
        out[:, j] = numbers(column, notation)
    return out
