"""Text files with separators."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from phimap.tables.names import check_width, counted, quoted
from phimap.tables.options import ReadOptions
from phimap.tables.parsing.cells import TEXT
from phimap.tables.readers.grids import BLANK, FIND_HEADER, HEAD_ROWS, find_header

_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, "zstd"),
}
_SEPARATORS = "\t;|,"  # the first wins a tie, as commas are also decimal marks
_STAND_IN = "\x1f"  # for a separator of several characters, which the csv module does not take
_LONGEST_CELL = 2**27
_CHARACTERS_A_CELL = 8


def read_text(path: Path, options: ReadOptions, cells: int) -> Iterator[pd.DataFrame]:
    """Yield the rows of a text file from its header on, as text under their lines' numbers."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    try:
        with io.TextIOWrapper(_bytes_of(path), _codec(options.encoding)) as file:
            yield from _grids(file, options, cells * _CHARACTERS_A_CELL)
    except UnicodeError:
        raise ValueError(
            f"It is not {options.encoding} text. Save it as UTF-8, or name its encoding: Windows "
            "often writes --encoding cp1252 or --encoding utf-16, and older programs "
            "--encoding latin-1."
        ) from None


def _bytes_of(path: Path) -> IO[bytes]:
    if (decompress := _DECOMPRESSORS.get(path.suffix.lower())) is None:
        return path.open("rb")
    try:
        with decompress(path) as file:  # the checksum comes last, and no row may be used before it
            while file.read(2**22):
                pass
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"It is damaged or cut short ({error}). Copy it again.") from None
    return decompress(path)


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)  # unlike a look-up, this refuses codecs that are not for text
    except LookupError:
        raise ValueError(
            f"There is no encoding {quoted(encoding)}. Give one such as utf-8, cp1252 or utf-16."
        ) from None
    # As in browsers: Windows has € and quotation marks where Latin-1 has unused control codes.
    return "cp1252" if codecs.lookup(encoding).name == "iso8859-1" else encoding


def _grids(file: IO[str], options: ReadOptions, characters: int) -> Iterator[pd.DataFrame]:
    lines = [file.readline().lstrip("\ufeff"), *islice(file, (options.header or 0) + HEAD_ROWS)]
    if "\0" in lines[0]:
        raise UnicodeError
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n', lines[0], re.IGNORECASE)
    skipped = options.header - 1 if options.header else int(bool(declared))
    separator = options.separator or (declared[1] if declared else _separator(lines[skipped:]))
    separator = separator.replace(r"\t", "\t")
    if not options.header:
        top = [_fields(line, separator) for line in lines[skipped:]]
        skipped += find_header(top, skipped + 1, has_names=options.header is None)
    lines, first, width = lines[skipped:] + file.readlines(characters), skipped + 1, 0
    start = first
    while lines:
        rows, numbers = _split(lines, file, separator, start)
        width = width or len(rows[0])
        check_width(range(width))
        yield _grid(rows, numbers[:-1], width, first)
        lines, start = file.readlines(characters), numbers[-1]


def _separator(lines: list[str]) -> str:
    """Give the mark that splits most of the lines into equally many fields."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")] or lines

    def share(mark: str) -> float:
        rows = list(csv.reader(lines, delimiter=mark, skipinitialspace=True))
        widths = Counter(len(row) for row in rows if any(row[1:]))
        return max(widths.values()) / len(rows) if 2 * widths.total() > len(rows) else 0

    shares = {mark: share(mark) for mark in _SEPARATORS}
    return max(shares, key=shares.__getitem__) if any(shares.values()) else _in_names(lines)


def _in_names(lines: list[str]) -> str:
    """Give the mark of a table whose rows are mostly empty, or that has one column."""
    return next((mark for mark in _SEPARATORS if lines and len(_fields(lines[0], mark)) > 1), ",")


def _reader(lines: Iterator[str], separator: str, strict: bool) -> Any:
    if len(separator) > 1:
        return _reader((line.replace(separator, _STAND_IN) for line in lines), _STAND_IN, strict)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def _fields(line: str, separator: str) -> list[str]:
    return next(_reader(iter([line]), separator, strict=False), [])


def _split(
    lines: list[str], rest: IO[str], separator: str, start: int
) -> tuple[pa.Array, np.ndarray]:
    """Give each row's fields, and the lines on which the rows and the next one start.

    A quoted field may go on into the `rest`.
    """
    text = pa.array(lines, pa.large_string())
    if not pc.any(pc.match_substring(text, '"')).as_py():
        rows = pc.split_pattern(pc.utf8_rtrim(text, "\n"), separator)
        return rows, start + np.arange(len(lines) + 1)
    reader, rows, numbers = _reader(chain(lines, rest), separator, strict=True), [], [start]
    try:
        while reader.line_num < len(lines):
            rows.append(next(reader) or [""])
            numbers.append(start + reader.line_num)
    except csv.Error:
        raise ValueError(
            f"Line {numbers[-1]} opens a quotation mark that does not close at a field's end. "
            "Correct it."
        ) from None
    if len(separator) > 1:
        rows = [[cell.replace(_STAND_IN, separator) for cell in row] for row in rows]
    return pa.array(rows, pa.list_(pa.large_string())), np.array(numbers)


def _grid(rows: pa.Array, numbers: np.ndarray, width: int, first: int) -> pd.DataFrame:
    """Give the rows of that width. Any other must be blank, or end in empty fields."""
    lengths, cells = pc.list_value_length(rows).to_numpy(), rows.flatten()
    for i in np.flatnonzero(lengths != width):
        fields = rows[i].as_py()
        if re.fullmatch(BLANK, "".join(fields[width:] if len(fields) > width else fields)):
            continue
        remedy = (
            "Complete the row, or delete it."
            if len(fields) < width
            else "Put quotation marks around a value that holds the separator, or give --separator."
        )
        raise ValueError(
            f"Row {numbers[i]} has {counted(len(fields), 'field')}, and line {first} has {width}, "
            f"so the rows do not split evenly. {remedy} {FIND_HEADER}"
        )
    full = lengths >= width
    starts = (np.cumsum(lengths) - lengths)[full]
    columns = {j: pd.array(cells.take(starts + j), TEXT) for j in range(width)}
    return pd.DataFrame(columns, numbers[full])
