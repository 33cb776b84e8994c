"""Text files with separators."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import warnings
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
_SPACES = "any spaces"  # the separator of columns that are lined up, or that NumPy wrote
_IS_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|nan|NaN|NA").fullmatch
_CONTROLS = re.compile(b"[\0-\x08\x0e-\x19]")
_LONGEST_CELL = 2**27
_CHARACTERS_A_CELL = 8


def read_text(path: Path, options: ReadOptions, cells: int) -> Iterator[pd.DataFrame]:
    """Yield the rows of a text file from its header on, as text under their lines' numbers."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    try:
        codec, errors = _codec(options.encoding)
        with io.TextIOWrapper(_bytes_of(path, codec), codec, errors) as file:
            yield from _grids(file, options, cells * _CHARACTERS_A_CELL)
    except UnicodeError:
        raise ValueError(
            f"It is not {options.encoding} text. Save it as UTF-8, or name its encoding: Windows "
            "often writes --encoding cp1252 or --encoding utf-16, and older programs "
            "--encoding latin-1."
        ) from None


def _bytes_of(path: Path, codec: str) -> IO[bytes]:
    decompress = _DECOMPRESSORS.get(path.suffix.lower())
    opened = decompress or (lambda path: path.open("rb"))
    try:
        with opened(path) as file:
            head = file.read(2**16)
            while decompress and file.read(2**22):  # no row may be used before the checksum
                pass
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"It is damaged or cut short ({error}). Copy it again.") from None
    # UTF-16 is full of zero bytes too, but they stand beside letters.
    if len("ab".encode(codec)) < 4 + 3 * ("sig" in codec) and _is_binary(head):
        raise ValueError("It is not text, nor a format of tables. Export it as CSV or Parquet.")
    return opened(path)


def _is_binary(head: bytes) -> bool:
    is_wide = head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or head[:4].count(0) == 2
    return not is_wide and len(_CONTROLS.findall(head)) > 8 + len(head) / 100


def _codec(encoding: str) -> tuple[str, str]:
    """Give the codec, and what it does with a byte that it lacks."""
    try:
        "a".encode(encoding)  # unlike a look-up, this refuses codecs that are not for text
    except LookupError:
        raise ValueError(
            f"There is no encoding {quoted(encoding)}. Give one such as utf-8, cp1252 or utf-16."
        ) from None
    # As in browsers: Windows has € and quotation marks where Latin-1 has unused control codes.
    name = codecs.lookup(encoding).name
    return ("cp1252", "phimap-latin-1") if name == "iso8859-1" else (name, "strict")


def _as_latin(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("phimap-latin-1", _as_latin)


def _grids(file: IO[str], options: ReadOptions, characters: int) -> Iterator[pd.DataFrame]:
    lines = [file.readline().lstrip("\ufeff"), *islice(file, (options.header or 0) + HEAD_ROWS)]
    if "\0" in lines[0]:
        raise UnicodeError
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n', lines[0], re.IGNORECASE)
    skipped = options.header - 1 if options.header else int(bool(declared))
    separator = options.separator or (declared[1] if declared else _separator(lines[skipped:]))
    separator = separator.replace(r"\t", "\t")
    spell: Callable[[list[str]], list[str]] = list
    if separator == _SPACES:
        spell, separator = _with_tabs, "\t"
    if options.header != 0:
        _split_commented_names(lines, skipped, separator, spell)
    lines = spell(lines)
    if not options.header:
        top = _records(lines[skipped:], separator)
        skipped += find_header(top, skipped + 1, has_names=options.header is None)
    lines, first, width = lines[skipped:] + spell(file.readlines(characters)), skipped + 1, 0
    start = first
    while lines:
        rows, numbers = _split(lines, file, separator, start)
        width = width or len(rows[0])
        check_width(range(width))
        yield _grid(rows, numbers[:-1], width, first)
        lines, start = spell(file.readlines(characters)), numbers[-1]


def _separator(lines: list[str]) -> str:
    """Give the mark that splits most of the lines into equally many fields."""
    comments = [line for line in lines if line.startswith("#")]
    lines = [line for line in lines if line.strip() and not line.startswith("#")] or lines

    def share(mark: str) -> float:
        rows = list(csv.reader(lines, delimiter=mark, skipinitialspace=True))
        widths = Counter(len(row) for row in rows if any(row[1:]))
        return max(widths.values()) / len(rows) if 2 * widths.total() > len(rows) else 0

    shares = {mark: share(mark) for mark in _SEPARATORS}
    if any(shares.values()):
        return max(shares, key=shares.__getitem__)
    return _SPACES if _is_spaced(lines) else _in_names(lines if lines[1:] else lines + comments)


def _is_spaced(lines: list[str]) -> bool:
    """Say whether spaces split all lines evenly, and mostly into numbers."""
    rows = [_fields(line, "\t") for line in _with_tabs(lines)]
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 2:
        return False
    has_thousands = all(re.fullmatch(r"-?\d{1,3}( \d{3})+(\.\d+)?\s*", row) for row in lines[1:])
    cells = list(chain(*rows[len(rows) > 1 :]))
    return 2 * sum(map(bool, map(_IS_NUMBER, cells))) > len(cells) and not has_thousands


def _with_tabs(lines: list[str]) -> list[str]:
    return ["\t".join(re.findall(r'(?:"[^"]*"|\S)+', line)) + "\n" for line in lines]


def _split_commented_names(lines: list[str], start: int, separator: str, spell: Callable) -> None:
    """Rewrite a comment that names the numbers below it, but has another separator than they."""
    i = next((i for i in range(start, len(lines)) if not lines[i].startswith("#")), start)
    if i == start:
        return
    comment, row = (_fields(line, separator) for line in spell(lines[i - 1 : i + 1]))
    names = re.split(r"[,;\s]+", lines[i - 1].lstrip("#").strip())
    is_data = len(row) > 1 and 2 * sum(map(bool, map(_IS_NUMBER, row))) > len(row)
    if is_data and len(names) - len(row) in (0, 1) and (spell is not list or len(comment) == 1):
        if len(names) > len(row):
            warnings.warn(
                f"Line {i} has one name more than the rows have fields. Left out the last, "
                f"{quoted(names[-1])}.",
                stacklevel=2,
            )
        lines[i - 1] = separator.join(names[: len(row)]) + "\n"


def _records(lines: list[str], separator: str) -> list[list[str]]:
    """Give the fields of the row that starts on each line; none, if the line goes on a row."""
    rows: list[list[str]] = []
    while (i := len(rows)) < len(lines):
        own = lines[i : i + 1 if lines[i].startswith("#") else None]
        reader = _reader(iter(own), separator, strict=False)
        rows += [next(reader), *[list[str]()] * (reader.line_num - 1)]
    return rows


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
            if numbers[-1] - numbers[-2] > 1 and _has_dittos(rows[-1], reader.dialect.delimiter):
                raise ValueError(
                    f"Line {numbers[-2]} has a lone quotation mark, which would join it to line "
                    f"{numbers[-1] - 1}. If it is a ditto mark, write the value out."
                )
    except csv.Error:
        raise ValueError(
            f"Line {numbers[-1]} opens a quotation mark that does not close at a field's end. "
            "Correct it."
        ) from None
    if len(separator) > 1:
        rows = [[cell.replace(_STAND_IN, separator) for cell in row] for row in rows]
    return pa.array(rows, pa.list_(pa.large_string())), np.array(numbers)


def _has_dittos(row: list[str], separator: str) -> bool:
    """Say whether each line of a row would be a whole row, were its quotation marks cells."""
    lines = filter(None, separator.join(row).split("\n"))
    is_lone = any("\n" in cell and {cell[0], cell[-1]} <= {separator, "\n", " "} for cell in row)
    return is_lone and all(line.count(separator) == len(row) - 1 > 0 for line in lines)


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
