"""The sheets of Excel and OpenDocument workbooks."""

from pathlib import Path

import pandas as pd
from python_calamine import CalamineError

from phimap.tables.names import find_column, listed
from phimap.tables.options import ReadOptions


def read_sheet(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Give the rows of a workbook's sheet from its header on, with the types of their cells."""
    try:
        with pd.ExcelFile(path, engine="calamine") as book:
            names = book.sheet_names
            wanted = names if options.key is None else [find_column(options.key, names, "sheet")]
            sheets = pd.read_excel(book, wanted, header=None, dtype=object, na_filter=False)
    except CalamineError as error:
        raise ValueError(
            f"It is damaged, locked or no workbook ({error}). Save it again."
        ) from None
    filled = {name: sheet for name, sheet in sheets.items() if sheet.size}
    if len(filled) > 1:
        raise ValueError(f"It has the sheets {listed(filled)}. Pick one with --key.")
    grid = next(iter(filled.values()), pd.DataFrame())
    return grid.set_axis(grid.index + 1).iloc[(options.header or 1) - 1 :]
