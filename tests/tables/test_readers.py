"""Files as people really save them give the clean result, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import os
import threading
import zipfile
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

from phimap import TableEncoder
from phimap.tables.given import training_chunks
from phimap.tables.options import Notation, ReadOptions
from phimap.tables.parsing.dates import as_dates, days, hours
from phimap.tables.parsing.notation import as_numbers
from phimap.tables.readers.files import read_chunks

CLEAN = "a,b\n1.5,1\n2.5,2\n4,3\n"
TRUE = [[1.5, 1], [2.5, 2], [4, 3]]


def read(path, **options):
    return pd.concat(read_chunks(path, ReadOptions(**options)))


def values(path, **options):
    return as_numbers(read(path, **options), Notation())


@pytest.fixture
def written(tmp_path):
    def write(text, name="t.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(rows, merged=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write


@pytest.mark.filterwarnings("ignore:Took")
@pytest.mark.parametrize(
    ("text", "options", "lines"),
    [
        ("a,b\r\n1.5,1\n2.5,2\r4,3\r\n", {}, [2, 3, 4]),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}, [3, 4, 5]),
        ("# made on Monday, by a logger\n# in metres, and kilos\n" + CLEAN, {}, [4, 5, 6]),
        ("\n\nOur data,\n,\n" + CLEAN, {}, [6, 7, 8]),
        ('Our data\na;b\n"1,5";1\n\n2,5;2\n4;3;\n\n', {}, [3, 5, 6]),
        ('a,b\n"1.5\n",1\n2.5, "2"\n4,3', {}, [2, 4, 5]),
        ('a||b\n1.5||"1"\n2.5||2\n4||3', {"separator": "||"}, [2, 3, 4]),
        (CLEAN.replace(",", "\t"), {"separator": r"\t"}, [2, 3, 4]),
        (CLEAN.replace("4", "€4").encode("cp1252"), {"encoding": "windows-1252"}, [2, 3, 4]),
        (CLEAN.replace("4", "€4").encode("cp1252"), {"encoding": "latin-1"}, [2, 3, 4]),
        (CLEAN.replace("4", "４").encode("shift-jis"), {"encoding": "shift-jis"}, [2, 3, 4]),
    ],
)
def test_a_file_gives_the_clean_numbers_under_its_own_line_numbers(written, text, options, lines):
    frame = read(written(text), **options)
    assert list(frame) == ["a", "b"] and frame.index.tolist() == lines
    assert_array_equal(as_numbers(frame, Notation()), TRUE)


def test_names_may_start_as_a_comment_does(written):
    assert list(read(written("# a comment\n#" + CLEAN))) == ["#a", "b"]
    assert list(read(written("#,name\n1,Ann\n2,Bob\n"))) == ["#", "name"]


@given(
    st.lists(st.lists(st.text('ab,;\t"\né', min_size=1), min_size=2, max_size=2), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([1, 10**6]),
)
def test_cells_come_back_as_the_csv_module_wrote_them(tmp_path_factory, rows, mark, chunk):
    rows = [["x" + cell for cell in row] for row in rows]
    csv.writer(text := io.StringIO(), delimiter=mark).writerows([["a", "b"], *rows])
    (path := tmp_path_factory.getbasetemp() / "t.csv").write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("phimap.tables.readers.files._CHUNK_CELLS", chunk)
        patch.setattr("phimap.tables.readers.text.HEAD_ROWS", 2)
        assert read(path, separator=mark).to_numpy().tolist() == rows


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_damaged_archive_gives_no_row(written, rng, suffix, module):
    text = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"]).to_csv(index=False)
    whole = module.compress(text.encode())
    assert len(read(written(whole, f"t.csv.{suffix}"))) == 300
    damaged = [whole[:-3], whole[: len(whole) // 2]]
    damaged += [whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :] for i in range(500, 3000, 500)]
    for contents in damaged:
        with pytest.raises(ValueError, match="damaged or cut short"):
            next(read_chunks(written(contents, f"t.csv.{suffix}")))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n€,1\n".encode("cp1252"), {}, "--encoding cp1252"),
        (CLEAN.encode("utf-16-le"), {}, "--encoding utf-16"),
        (CLEAN, {"encoding": "klingon"}, "no encoding 'klingon'"),
        (CLEAN, {"encoding": "hex"}, "no encoding 'hex'"),
        ('a,b\n1,2\n\n"3,4\n5,6\n', {}, "Line 4 opens a quotation mark"),
        ("a\n1,5\n2,5\n3,5\n", {}, "Row 2 has 2 fields.*--separator"),
    ],
)
def test_a_refusal_names_the_cause(written, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(written(text), **options)


@pytest.mark.parametrize("chunk", [1, 10**6])
def test_blank_lines_in_a_single_column_are_gaps(written, monkeypatch, chunk):
    monkeypatch.setattr("phimap.tables.readers.files._CHUNK_CELLS", chunk)
    monkeypatch.setattr("phimap.tables.readers.text.HEAD_ROWS", 1)
    path = written("a\n1\n" + "\n" * 30 + "3\n\n")
    assert read(path).index.tolist() == list(range(2, 34))
    assert_array_equal(values(path)[:, 0], [1, *[np.nan] * 30, 3])


def test_a_long_cell_and_an_odd_name_are_read(written):
    path = written('a,b\n1,"' + "x" * 2_500_000 + '"\n', "a\\b[1].csv")
    assert len(read(path).b.iloc[0]) == 2_500_000


def test_a_pipe_is_read_whole_as_often_as_a_fit_asks(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=["a,b\n" + "1,2\n" * 50_000]).start()
    chunks = training_chunks(path, ReadOptions())
    assert [sum(map(len, chunks())) for _ in range(2)] == [50_000] * 2


@pytest.mark.parametrize("label", ["Total", "SUM:", "Yhteensä", ""])
def test_a_row_of_sums_is_named_and_left_out(written, label):
    text = "name;a;b\n" + "".join(f"n{i};{i},5;{i * i}\n" for i in range(1, 7))
    with pytest.warns(UserWarning, match="Left out row 8, which sums up"):
        (rows,) = training_chunks(written(f"{text}{label};24;91\n"), ReadOptions())()
    assert len(rows) == 6


def test_a_firm_called_total_stays(written):
    path = written("firm,sales\nShell,5\nEni,2\nBP,4\nTotal,3\n")
    with pytest.warns(UserWarning, match="Row 5 is labelled 'Total'"):
        assert len(next(training_chunks(path, ReadOptions())())) == 4


def test_a_sheets_merged_cells_and_durations_have_their_values(workbook):
    rows = [["Our data"], ["a", "b"], [1.234, timedelta(hours=30)], [None, "2,5"], [7, 3]]
    with pytest.warns(UserWarning, match="Took 'Our data' for a title"):
        found = values(workbook(rows, merged=["A1:B1", "A3:A4"]))
    assert_array_equal(found, [[1.234, 108_000], [1.234, 2.5], [7, 3]])


def test_an_opendocument_sheet_is_read(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = (f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in TRUE)
    sheet = f'<table:table table:name="Sheet">{"".join(rows)}</table:table>'
    with zipfile.ZipFile(path := tmp_path / "table.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{sheet}</office:spreadsheet>")
    assert_array_equal(values(path, header=0), TRUE)


def test_a_sheet_of_notes_is_passed_over_and_a_second_table_is_not(workbook):
    book = openpyxl.load_workbook(path := workbook([["a", "b"], *TRUE]))
    notes = book.create_sheet("Read me", 0)
    notes["A1"], notes["A2"] = "Measured in May.", "In metres."
    book.save(path)
    with pytest.warns(UserWarning, match="Read the sheet 'Sheet'"):
        assert_array_equal(values(path), TRUE)
    notes["B2"] = 1
    book.save(path)
    with pytest.raises(ValueError, match="Pick one with --key"):
        read(path)


def test_a_sheets_errors_and_unworked_formulas_are_named(workbook):
    path = workbook([["a", "b"], [1, 2], [3, "#DIV/0!"]])
    assert b't="e"' in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    with pytest.raises(ValueError, match="'b' has '#DIV/0!' in row 3"):
        values(path)
    assert np.isnan(as_numbers(read(path), Notation(("#DIV/0!",)))[1, 1])
    with pytest.raises(ValueError, match="Cell B3 has a formula with no stored value"):
        read(workbook([["a", "b"], [1, 2], [3, "=A3*2"]]))


def test_parquets_times_keep_their_values(tmp_path):
    end, noon = datetime(9999, 12, 31), pa.array([12 * 3600 * 10**9 + 1], pa.time64("ns"))
    table = pa.table({"end": [end], "noon": noon})
    pq.write_table(table, path := tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    frame = read(path)
    assert as_dates(days(frame.end, Notation()))[0] == np.datetime64(end)
    assert hours(frame.noon, Notation())[0] == 12


def test_matlabs_rows_and_structures_are_read(tmp_path):
    savemat(path := tmp_path / "t.mat", {"d": np.arange(5.0), "s": {"inner": {"X": np.eye(3)}}})
    assert read(path, key="d").shape == (5, 1)
    assert list(read(path, key="d", expected=("d_1", "d_2"))) == [f"d_{j + 1}" for j in range(5)]
    assert_array_equal(values(path, key="s.inner.X"), np.eye(3))


def test_a_sound_matrix_past_the_limit_is_not_called_damaged(tmp_path):
    savemat(path := tmp_path / "t.mat", {"d": sparse.eye(40_000, format="csc")})
    with pytest.raises(ValueError, match=r"t\.mat holds a sparse .* the limit is 1,000,000,000"):
        read(path)


def test_parquets_decimals_and_a_sheets_durations_are_numbers_beside_any_text(tmp_path, workbook):
    amounts, text = [Decimal("2.500"), None, Decimal("1.234")], ["1,5", "2,25", "1.000,5"]
    pq.write_table(pa.table({"a": amounts, "b": text}), path := tmp_path / "t.parquet")
    expected = [[2.5, 1.5], [np.nan, 2.25], [1.234, 1000.5]]
    assert_array_equal(values(path), expected)
    assert_array_equal(
        as_numbers(pd.read_parquet(path, dtype_backend="pyarrow"), Notation()), expected
    )
    table = read(workbook([["took"], [timedelta(minutes=90)], [timedelta(days=2)]]))
    assert_array_equal(TableEncoder().fit_transform(table), [[5400], [172_800]])
