"""Dask data frames with no client, whose rows come in another order each time they are computed."""

import tempfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from phimap import GPClassifier, GPRegressor
from phimap.compute.engine import Engine
from phimap.data.sources import Source

dd = pytest.importorskip("dask.dataframe")

GP = {"length_scale": 1.0, "signal_variance": 1.0, "noise_variance": 0.01, "n_components": 10}
REORDERINGS = {
    "shuffle": lambda frame, table: frame.shuffle("key"),
    "merge": lambda frame, table: frame.drop(columns="y").merge(
        dd.from_pandas(table[["key", "y"]][::-1], 3, sort=False), on="key"
    ),
    "chance": lambda frame, table: frame.map_partitions(lambda part: part.sample(frac=1)),
}


def table_of(n_rows):
    a, b = np.random.default_rng(0).uniform(-2, 2, (2, n_rows))
    return pd.DataFrame({"key": np.arange(n_rows), "a": a, "b": b, "y": a - 2 * b})


def rows_of(source):
    chunks = source.map(
        lambda chunk, _: np.c_[chunk.X, *chunk.others], Engine.of(GPRegressor()), ""
    )
    return np.vstack(list(chunks))


@pytest.mark.parametrize("how", REORDERINGS)
def test_every_pass_has_each_row_once_with_its_own_target(how, small_chunks, monkeypatch, tmp_path):
    monkeypatch.setattr("phimap.data.cluster._WAVE", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = table_of(20_000)
    frame = REORDERINGS[how](dd.from_pandas(table, 6), table)
    source = Source(frame[["a", "b"]], y=frame.y, key=frame.key)
    rows = rows_of(source)
    np.testing.assert_array_equal(rows[rows[:, -1].argsort()], table[["a", "b", "y", "key"]])
    np.testing.assert_array_equal(rows_of(source), rows)
    del source
    assert not list(tmp_path.glob("phimap-*"))


def test_some_columns_of_a_folder_of_files_fit_and_predict_as_in_pandas(tmp_path):
    table = table_of(200).assign(**{f"other_{j}": 0.5 for j in range(12)})
    dd.from_pandas(table, 4).to_parquet(tmp_path)
    frame, gp = dd.read_parquet(tmp_path), GPRegressor("rbf", **GP, random_state=0)
    found = gp.fit(frame[["a", "b"]], frame.y).predict(frame[["a", "b"]]).compute()
    expected = gp.fit(table[["a", "b"]], table.y).predict(table[["a", "b"]])
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "category", "string"])
def test_labels_of_pandas_own_types_are_classes(dtype):
    table = table_of(100)
    table["y"] = (table.y > 0).astype(int).astype(dtype)
    frame = dd.from_pandas(table, 3)
    gp = GPClassifier("rbf", **GP, random_state=0).fit(frame[["a", "b"]], frame.y)
    assert (gp.predict(table[["a", "b"]]) == table.y).mean() > 0.9


def test_the_score_is_that_of_pandas():
    table = table_of(200)
    frame, X = dd.from_pandas(table, 4).shuffle("key"), table[["a", "b"]]
    gp = GPRegressor("rbf", **GP, random_state=0).fit(X[:9], table.y[:9])
    expected = r2_score(table.y, gp.predict(X), sample_weight=table.key)
    assert gp.score(frame[["a", "b"]], frame.y, frame.key) == pytest.approx(expected)
    assert gp.score(X, table.y, table.key) == pytest.approx(expected)
