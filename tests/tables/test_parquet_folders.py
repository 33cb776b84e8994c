"""Folders of Parquet files."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from phimap import TableEncoder
from phimap.tables.readers.files import read_chunks


def read(folder, parts=()):
    for name, columns in dict(parts).items():
        (folder / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table(columns), folder / name)
    return pd.concat(read_chunks(folder))


@pytest.mark.parametrize("name", ["part.{}.parquet", "month={}/part.parquet"])
def test_parts_come_in_the_order_of_their_numbers(tmp_path, name):
    found = read(tmp_path, {name.format(k): {"a": [k]} for k in range(12)})
    assert all(list(found[column]) == list(range(12)) for column in found)


def test_a_column_of_later_parts_is_kept(tmp_path):
    found = read(tmp_path, {"0.parquet": {"a": [1]}, "1.parquet": {"a": [2], "b": [5.5]}})
    assert list(found.b.fillna(0)) == [0, 5.5]


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [(1, 3.5, [1, 3.5]), (None, "x", ["x"]), (1, "x", ["1", "x"])],
)
def test_a_column_has_the_type_that_holds_all_its_parts(tmp_path, first, second, both):
    found = read(tmp_path, {"0.parquet": {"a": [first]}, "1.parquet": {"a": [second]}})
    assert list(found.a.dropna()) == both


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_names_of_folders_keep_their_values(tmp_path, library):
    rows = {"site": ["007", "007", "7", "7"], "month": [2, 10, 2, 10], "y": [1.0, 2, 3, 4]}
    if library == "pandas":
        pd.DataFrame(rows).to_parquet(tmp_path, partition_cols=["site", "month"])
    else:
        pl.DataFrame(rows, strict=False).write_parquet(tmp_path, partition_by=["site", "month"])
    found = read(tmp_path).sort_values("y")
    assert found.to_dict("list") == rows
    assert len(set(map(tuple, TableEncoder().fit_transform(found[["site"]])))) == 2
