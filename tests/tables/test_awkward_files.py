"""Files that are easily misread."""

import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

from phimap.cli.writing import write_table
from phimap.data.frames import to_pandas
from phimap.tables.names import find_column
from phimap.tables.options import Notation, ReadOptions
from phimap.tables.parsing.cells import TEXT
from phimap.tables.parsing.dates import days
from phimap.tables.parsing.numbers import numbers
from phimap.tables.readers.files import read_chunks


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.csv"


def read(path, text=None, **options):
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return pd.concat(read_chunks(path, ReadOptions(**options)))


def cells(table):
    return [list(table), *table.to_numpy().tolist()]


@pytest.mark.parametrize("cell", ["10²", "12¹", "1₂", "3①", "1½", "²"])
def test_a_raised_digit_is_no_digit(cell):
    with pytest.raises(ValueError, match=f"has '{cell}' in row 1"):
        numbers(pd.Series(["\uff11\uff12", cell], dtype=TEXT), Notation())


@pytest.mark.parametrize("comment", ["", "# made by hand\n"])
@pytest.mark.parametrize(
    "text",
    [
        "# of rooms,town\nNA,Paris\n3,Rome\n",
        "# of rooms,town\n,Paris\n3,Rome\n",
        "# of rooms,price\n#1,5\n#2,6\n3,7\n",
        "#,price\n#1,5\n#2,6\n",
        "#rank,price\n#1,5\n2,6\n",
        "colour,x\n#ff0000,1\n#00ff00,2\n",
        "#colour,name\n#ff0000,red\nnone,clear\n",
    ],
)
def test_names_and_rows_may_start_with_a_hash(path, comment, text):
    assert cells(read(path, comment + text)) == [line.split(",") for line in text.splitlines()]


def test_rows_without_names_may_start_with_a_hash(path):
    assert len(read(path, "# a, comment\n#1,5\n#2,6\n3,7\n", header=0)) == 3


@pytest.mark.parametrize("header", ["lat, lon, temp", "lat lon temp", "From a buoy\nlat,lon,temp"])
@pytest.mark.parametrize("delimiter", [" ", ",", "\t", "   "])
def test_numpys_text_has_its_names(path, rng, header, delimiter):
    np.savetxt(path, X := rng.normal(size=(5, 3)), header=header, delimiter=delimiter)
    table = read(path)
    assert list(table) == ["lat", "lon", "temp"] and find_column("# lat", table) == "lat"
    np.testing.assert_array_equal(table.astype(float), X)


def test_a_name_too_many_is_told(path):
    with pytest.warns(UserWarning, match="Left out the last, 'bias'"):
        table = read(path, "#name z mb bias \n03D1 0.5 22.9\n03D2 0.4 22.8\n")
    assert cells(table)[:2] == [["name", "z", "mb"], ["03D1", "0.5", "22.9"]]


@pytest.mark.parametrize("text", ["unit price\n1 200\n3 400\n", "full name\nAda King\nAl Wu\n"])
def test_spaces_in_one_column_split_nothing(path, text):
    assert cells(read(path, text)) == [[line] for line in text.splitlines()]


def test_a_first_name_may_have_a_line_break(path):
    assert list(read(path, '"area\n(m2)",price\n1,2\n3,4\n')) == ["area\n(m2)", "price"]


@pytest.mark.parametrize("text", ['a,b\nx,1\n",2\n",3\n', 'a,b\n1,x\n2,"\n3,"\n'])
def test_ditto_marks_are_told(path, text):
    with pytest.raises(ValueError, match="Line 3 has a lone quotation mark"):
        read(path, text)
    assert len(read(path, 'a,b\n1,"\nnote\n"\n2,x\n')) == 2


@pytest.mark.parametrize("times", [["13:00-14:00"], ["08:00-09:00", "09:00 - 10:00"]])
def test_a_time_slot_is_no_offset(times):
    with pytest.raises(ValueError, match="time slot"):
        days(pd.Series([f"2024-01-25 {time}" for time in times], dtype=TEXT), Notation())


@pytest.mark.parametrize(
    "times", [["00:00-05:00"], ["03:00:00-05:00"], ["03:00-05:00", "09:00-05:00"]]
)
def test_an_offset_is_no_time_slot(times):
    found = days(pd.Series([f"1970-01-01 {time}" for time in times], dtype=TEXT), Notation())
    np.testing.assert_allclose(24 * found, [int(time[:2]) + 5 for time in times])


@pytest.mark.parametrize(
    ("index", "name"),
    [
        (pd.RangeIndex(1990, 2005, 5, name="year"), "year"),
        (pd.date_range("2024", periods=3), "column_1"),
    ],
)
def test_a_parquet_index_is_read(tmp_path, index, name):
    pd.DataFrame({"y": [1.0, 2, 3]}, index).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet")[name].tolist() == index.tolist()


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    table = pd.DataFrame({"y": [1.0, 2, 3], "shop": ["a", "a", "b"]})
    table.to_parquet(tmp_path / "parts", partition_cols=["shop"])
    assert cells(read(tmp_path / "parts")) == cells(table)


def test_polars_own_types_are_read():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"n": [1, 2], "c": ["a", "b"]}, {"n": pl.Int128, "c": pl.Categorical})
    assert cells(to_pandas(frame)) == [["n", "c"], [1, "a"], [2, "b"]]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_output_is_compressed_as_its_name_says(tmp_path, suffix):
    write_table([pd.DataFrame({"a": ["x"], "b": [2]})], path := tmp_path / f"p.csv{suffix}")
    assert not path.read_bytes().startswith(b"a,b") and cells(read(path)) == [
        ["a", "b"],
        ["x", "2"],
    ]


def test_a_sheets_types_reach_parquet(tmp_path):
    book, day = openpyxl.Workbook(), pd.Timestamp("2024-01-25").to_pydatetime()
    for row in ["n", "day", "mixed"], [1, day, 1], [None, None, "x"], [2.5, day.replace(hour=6), 2]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    write_table([read(tmp_path / "t.xlsx")], tmp_path / "p.parquet")
    found = pq.read_table(tmp_path / "p.parquet").to_pydict()
    assert found["n"] == [1, None, 2.5] and found["day"] == [day, None, day.replace(hour=6)]
    assert found["mixed"][1] == "x"


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_binary_file_is_called_so(path, rng, encoding):
    with pytest.raises(ValueError, match="It is not text"):
        read(path, b"0       header\n" + rng.bytes(5000), encoding=encoding)


def test_latin_1_has_every_byte(path):
    with warnings.catch_warnings(action="error"):
        assert read(path, b"a,b\n\x81\x80\xe9,1\n", encoding="latin-1").a.item() == "\x81€é"
