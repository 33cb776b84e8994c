"""The sheets of Excel and OpenDocument workbooks."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from phimap.tables.names import find_column, listed, quoted
from phimap.tables.options import ReadOptions
from phimap.tables.readers.grids import HEAD_ROWS, find_header
from phimap.tables.wording import worded


def read_sheet(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Give the rows of a workbook's sheet from its header on, with the types of their cells."""
    # Calamine raises an error if it is asked for the merged cells of an OpenDocument sheet.
    can_merge = path.suffix.lower() != ".ods"
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            wanted = names if options.key is None else [find_column(options.key, names, "sheet")]
            found = (book.get_sheet_by_name(name, load_merged_cells=can_merge) for name in wanted)
            sheets = [sheet for sheet in found if sheet.height]
        if not sheets:
            return pd.DataFrame()
        # Notes have one column or one row, and a table has several of both.
        tables = [sheet for sheet in sheets if min(sheet.width, sheet.height) > 1]
        if len(sheets) > len(tables) == 1:
            sheets = tables
            warnings.warn(
                f"Read the sheet {quoted(tables[0].name)}, as no other holds a table. To pick "
                + worded("another, give --key."),
                stacklevel=2,
            )
        if len(sheets) > 1:
            raise ValueError(
                f"It has the sheets {listed(sheet.name for sheet in sheets)}. Pick one with --key."
            )
        (sheet,) = sheets
        cells = np.frompyfunc(_typed, 1, 1)(np.array(sheet.to_python(False), object))
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            for place, error in _errors(path, sheet.name):
                cells[place] = error
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, LookupError) as error:
        raise ValueError(
            f"It is damaged, locked or no workbook ({error}). Save it again."
        ) from None
    top = [["" if cell is None else str(cell) for cell in row] for row in cells[:HEAD_ROWS]]
    first = options.header - 1 if options.header else find_header(top, 1, options.header is None)
    for (row, column), (last_row, last_column) in sheet.merged_cell_ranges if can_merge else []:
        if row >= first + (options.header != 0) and row < len(cells) and column < cells.shape[1]:
            cells[row : last_row + 1, column : last_column + 1] = cells[row, column]
    return pd.DataFrame(cells, range(1, len(cells) + 1), dtype=object).iloc[first:]


def _typed(cell: Any) -> Any:
    """Give whole numbers as integers, dates with a time, and None for an empty cell."""
    if type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time())
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return None if cell == "" else cell


def _errors(path: Path, sheet: str) -> Iterator[tuple[tuple[int, int], str]]:
    """Yield the places and texts of a sheet's errors, and refuse a formula that has no value.

    Calamine gives both as empty cells.
    """
    with zipfile.ZipFile(path) as archive:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{name}"))
            for name in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        entry = {own.get("name"): own for own in book.iterfind(".//{*}sheet")}[sheet]
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        member = {own.get("Id"): own.attrib["Target"] for own in links}[link]
        contents = archive.read(member[1:] if member.startswith("/") else f"xl/{member}")
    if not re.search(rb"t=.e.[ />]|[<:]f[ />]", contents):  # which spares most sheets the parsing
        return
    for cell in ElementTree.fromstring(contents).iterfind(".//{*}c[@r]"):
        name, kind, value = cell.attrib["r"], cell.get("t"), cell.findtext("{*}v")
        if kind == "e" and value:
            letters = name.rstrip("0123456789")
            column = sum((ord(c) - 64) * 26**k for k, c in enumerate(reversed(letters)))
            yield (int(name[len(letters) :]) - 1, column - 1), value
        elif not value and kind != "str" and cell.find("{*}f") is not None:
            raise ValueError(
                f"Cell {name} has a formula with no stored value. Open the workbook in a "
                "spreadsheet program, and save it again."
            )
