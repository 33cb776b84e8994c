"""Writing a table, chunk by chunk, to standard output or to a file that appears only when whole."""

import bz2
import gzip
import lzma
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pandas.api import types

from phimap.cli.messages import printable, say
from phimap.data.atomic import replacing
from phimap.tables.parsing.cells import TEXT
from phimap.tables.parsing.numbers import is_typed_number
from phimap.tables.readers.files import BINARY_SUFFIXES

_COMPRESSORS: dict[str, Callable[[Path, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path, _: pa.output_stream(path, "zstd"),
}
_OTHER_FORMATS = """.arrow .bdf .db .dta .edf .feather .geojson .gif .gpkg .h5 .hdf5 .htm .html
    .jpeg .jpg .json .jsonl .nc .pdf .phimap .pickle .pkl .png .rds .sav .shp .sqlite
    .svg .tif .tiff .xml .zip"""
_FORMULA = r"\s*[-+=@]|[\t\r]"
_ONE_TYPE = "integer", "floating", "mixed-integer-float", "boolean", "date", "datetime"
_HARMLESS = r"\s*(?:[-+]?[0-9.,' ]*(?:[eE][-+]?[0-9]+)?%?|--|[-+]inf)\s*"


def write_table(chunks: Iterable[pd.DataFrame], output: Path | None) -> int:
    """Write frames with the same columns as one table, without their index.

    Parameters
    ----------
    chunks : iterable of DataFrame
        They are asked for one at a time.
    output : Path or None
        Its suffix picks Parquet, TSV or CSV, and .gz, .bz2, .xz or .zst compresses. None is CSV on
        standard output. In CSV and TSV, text that a spreadsheet would run as a formula gets
        an apostrophe first.

    Returns
    -------
    int
        The number of rows.
    """
    sizes = []

    def tallied() -> Iterator[pd.DataFrame]:
        for chunk in chunks:
            sizes.append(len(chunk))
            yield chunk

    suffixes = [] if output is None else [suffix.lower() for suffix in output.suffixes[-2:]]
    if output is None:
        for text in _as_text(tallied(), ","):
            sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())
        sys.stdout.buffer.flush()
    elif output.suffix.lower() == ".parquet":
        with replacing(output) as temporary:
            _write_parquet(tallied(), temporary)
    elif _is_another_format(output):
        raise ValueError(f"Cannot write a {''.join(suffixes)} file. Choose .csv, .tsv or .parquet.")
    else:
        opened = _COMPRESSORS.get(output.suffix.lower(), open)
        with replacing(output) as temporary, opened(temporary, "wb") as file:
            for text in _as_text(tallied(), "\t" if ".tsv" in suffixes else ","):
                file.write(text.encode())
    return sum(sizes)


def write_page(page: Any, output: Path | None) -> None:
    """Write a report to a file, or to standard output."""
    html = page.html().encode(errors="replace")
    if output is None:
        sys.stdout.buffer.write(html)
        return
    with replacing(output) as draft:
        draft.write_bytes(html)
    say(f"Wrote {output}.")


def _is_another_format(output: Path) -> bool:
    """Say whether the name promises something other than a table as text."""
    path = output.with_suffix("") if output.suffix.lower() in _COMPRESSORS else output
    return path.suffix.lower() in (*BINARY_SUFFIXES, *_OTHER_FORMATS.split())


def _write_parquet(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    tables = (
        pa.table({str(name): _typed(column) for name, column in chunk.items()}) for chunk in chunks
    )
    first = next(tables, pa.table({}))
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


def _typed(column: pd.Series) -> pa.Array:
    """Give a column to Arrow. A sheet's column may mix types, and then becomes text."""
    if column.dtype == object:
        filled = column.where(column != "")
        is_typed = types.infer_dtype(filled) in _ONE_TYPE
        column = pd.Series(pd.array(filled.tolist())) if is_typed else column.astype(TEXT)
    array = pa.array(column)
    if pa.types.is_dictionary(array.type):  # a later chunk may have more categories
        return array.cast(pa.dictionary(pa.int32(), array.type.value_type, array.type.ordered))
    return array


def _as_text(chunks: Iterator[pd.DataFrame], separator: str) -> Iterator[str]:
    between = pa.scalar(separator, pa.large_string())
    for number, chunk in enumerate(chunks):
        if number == 0:
            yield separator.join(_fields(pd.Series(chunk.columns, dtype=object))) + "\n"
        if len(chunk):
            fields = [pa.array(_fields(column), pa.large_string()) for _, column in chunk.items()]
            yield "\n".join(pc.binary_join_element_wise(*fields, between).to_pylist())
            yield "\n"  # an unbuffered stream reports a full disk only at the next write


def _fields(column: pd.Series) -> pd.Series:
    if is_typed_number(column):
        return pd.Series(pa.array(column).cast(pa.string()), dtype=TEXT).fillna("")
    text = column.astype(TEXT).fillna("")
    risky = text.str.match(f"(?:{_FORMULA})") & ~text.str.fullmatch(_HARMLESS)
    text = text.mask(risky, "'" + text) if risky.any() else text
    # A spreadsheet may split at any of these, whichever one separates the fields.
    awkward = text.str.contains('[",;\t\r\n]')
    return text.mask(awkward, '"' + text.str.replace('"', '""') + '"') if awkward.any() else text
