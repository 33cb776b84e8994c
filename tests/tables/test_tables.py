import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io

from phimap.data.spill import stacked
from phimap.tables.options import Notation, ReadOptions
from phimap.tables.parsing.notation import as_numbers
from phimap.tables.readers.files import read_chunks
from phimap.tables.scan import Scan

TRUE = np.array([[1234.5, 1], [-0.25, 2], [np.nan, 3]])
CLEAN = "a,b\n1234.5,1\n-0.25,2\n,3\n"


def read(path, **options):
    return pd.concat(read_chunks(path, ReadOptions(**options)))


@pytest.fixture
def written(tmp_path):
    def write(text, name="t.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace(",", "\t"), {}),
        ("a;b;;\n1.234,5;1;;\n-0,25;2;;\nNA;3;;\n;;;\n", {}),
        ('a, b\n"1,234.50", 1\n(0.25), 2\n-, 3', {}),
        ("My title\n\n" + CLEAN, {"header": 3}),
        ("sep=,\n" + CLEAN, {"header": 2}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_text_as_people_save_it_gives_the_clean_numbers(written, text, options):
    frame = read(written(text), **options)
    assert list(frame) == ["a", "b"]
    np.testing.assert_array_equal(as_numbers(frame, Notation()), TRUE)


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "xlsx", "npy", "npz", "mat"])
def test_every_format_gives_the_same_numbers(tmp_path, suffix):
    path, frame = tmp_path / f"it's [a] table.{suffix}", pd.DataFrame(TRUE, columns=["a", "b"])
    {
        "csv.gz": lambda: path.write_bytes(gzip.compress(CLEAN.encode())),
        "parquet": lambda: frame.to_parquet(path),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "npy": lambda: np.save(path, TRUE),
        "npz": lambda: np.savez(path, d=TRUE),
        "mat": lambda: io.savemat(path, {"d": TRUE}),
    }[suffix]()
    np.testing.assert_array_equal(as_numbers(read(path), Notation()), TRUE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3\n4,5\n", "Row 3 has 1 field"),
        ("a,b\n1,2\n3,4,5\n", "do not split evenly"),
        ("1,2\n3,4\n", "--header 0"),
        ("a,a\n1,2\n", "More than one column is named 'a'"),
        ("a,b\n", "no rows"),
        ("a,b\né,1\n".encode("latin-1"), "--encoding latin-1"),
        (
            ",".join(f"c{j}" for j in range(10_001)) + "\n" + "1," * 10_000 + "1\n",
            "limit is 10,000",
        ),
    ],
    ids=range(7),
)
def test_a_file_with_no_single_reading_is_refused_with_the_cause(written, text, message):
    with pytest.raises(ValueError, match=message):
        read(written(text))


def test_a_table_of_thousands_of_columns_is_read(written):
    path = written(",".join(f"c{j}" for j in range(5000)) + ("\n" + "1," * 4999 + "2") * 3)
    assert read(path).iloc[:, -1].tolist() == ["2"] * 3


def test_a_stray_word_far_down_is_named_by_its_row(written):
    path = written("a,b\n" + "1.5,2\n" * 30_000 + "oops,2\n")
    with pytest.raises(ValueError, match=r"'a' has 'oops' in row 30002.*--missing"):
        as_numbers(read(path), Notation())


def test_arrays_are_picked_by_key_and_never_unpickled(tmp_path):
    np.savez(path := tmp_path / "t.npz", d=TRUE, stages=np.arange(6).reshape(3, 2))
    with pytest.raises(ValueError, match=r"'d', 'stages'. Pick with --key"):
        read(path)
    (frame,) = read_chunks(path, ReadOptions(key="d"), ["stages_2"])
    assert list(frame) == ["d_1", "d_2", "stages_2"] and frame.stages_2.tolist() == [1, 3, 5]
    np.savez(path, d=np.array([{}, {}]))
    with pytest.raises(ValueError, match="plain arrays"):
        read(path)


def test_a_mat_file_that_crashes_scipys_reader_is_an_error(tmp_path):
    io.savemat(path := tmp_path / "t.mat", {"d": TRUE})
    contents = bytearray(path.read_bytes())
    contents[176:178] = 255, 255  # the type of the array's numbers
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=r"t\.mat is damaged"):
        read(path)


def test_a_scan_does_not_depend_on_the_chunks(monkeypatch):
    monkeypatch.setattr("phimap.tables.scan._SAMPLED_CELLS", 1)
    frame = pd.DataFrame({"a": np.arange(20_000)})
    one, many = (
        Scan.of(lambda n=n: (frame[i : i + n] for i in range(0, len(frame), n)))
        for n in (20_000, 700)
    )
    assert one.n_rows == many.n_rows == 20_000 and not one.is_whole
    assert one.sample.equals(many.sample) and one.sample.a.mean() == pytest.approx(10_000, abs=400)


def test_rows_come_back_from_the_disk_as_they_went():
    names = np.array(["a", "bb", "c"])
    with stacked([(TRUE[:1], names[:1]), (TRUE[1:], names[1:])], True) as (table, found):
        assert found.tolist() == names.tolist()
        np.testing.assert_array_equal(table, TRUE)
        assert isinstance(table, np.memmap)


@settings(max_examples=60)
@given(st.text(',;\t"\n\r 01.ab\\\0é', max_size=40))
@pytest.mark.filterwarnings("ignore:Left out")
def test_any_text_gives_a_table_or_an_error_that_names_the_file(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.csv").write_bytes(text.encode())
    try:
        assert read(path).size
    except ValueError as error:
        assert "fuzzed.csv" in str(error)
