"""Dask arrays and data frames, on a real cluster of two processes."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from typer.testing import CliRunner

from phimap import GPClassifier, GPRegressor, McRBM, NystroemFeatures, load
from phimap.cli import app
from phimap.gp import sampling

distributed = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def data(rng):
    X = rng.uniform(-2, 2, (17_000, 2))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=len(X))


@pytest.mark.parametrize("correction", ["full", "variance"])
@pytest.mark.slow
def test_the_workers_give_the_local_fit(correction, client, data, mapped, small_chunks):
    (X, y), gp = data, GPRegressor("rbf", n_components=30, correction=correction, random_state=0)
    with distributed.get_task_stream() as stream:
        found = clone(gp).fit(da.from_array(X, (5000, 1)), da.from_array(y, 3000), np.ones(len(y)))
    assert len({task["worker"] for task in stream.data if "call" in str(task["key"])}) == 2
    expected = gp.fit(mapped(X), y)
    np.testing.assert_allclose(found.predict(X[:50], True), expected.predict(X[:50], True), 1e-7)


@dataclass(frozen=True)
class Fatal(sampling.Reader):
    """Kills the worker that reads the third chunk in the second pass, once."""

    folder: str = ""

    def __call__(self, chunk):
        if chunk.start == 8192:
            Path(self.folder, str(os.urandom(4).hex())).touch()
            if len(os.listdir(self.folder)) == 2:
                os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(chunk)


@pytest.mark.slow
def test_a_worker_killed_during_the_fit_changes_nothing(
    client, data, small_chunks, monkeypatch, tmp_path
):
    X, y = (da.from_array(part, 5000) for part in data)
    gp = GPRegressor("rbf", n_components=30, random_state=0)
    expected = clone(gp).fit(X, y)
    monkeypatch.setattr("phimap.gp.estimator.Reader", lambda *parts: Fatal(*parts, str(tmp_path)))
    np.testing.assert_array_equal(gp.fit(X, y).coef_, expected.coef_)
    assert len(os.listdir(tmp_path)) == 3  # the chunk was read again
    client.wait_for_workers(2, timeout=60)


@pytest.mark.slow
def test_data_frames_keep_their_names_and_answers_are_lazy(client, data, monkeypatch):
    table = pd.DataFrame(data[0][:300], columns=["a", "b"]).assign(y=data[1][:300])
    table["label"] = np.where(table.y > 0, "up", "down")
    table["late"] = table.index > 80  # leaves a partition empty
    frame, table = dd.from_pandas(table, 4).query("late"), table.query("late")
    X, local = frame[["a", "b"]], table[["a", "b"]]
    gp = GPRegressor("rbf", random_state=0).fit(X, frame.y)
    expected = clone(gp).fit(local, table.y).predict(local, return_std=True)
    with monkeypatch.context() as patch:
        patch.setattr(distributed.Client, "get", lambda *_, **__: pytest.fail("computed"))
        lazy = gp.predict(X, return_std=True)
        with pytest.raises(pytest.fail.Exception):
            lazy[0].compute()
    assert list(gp.feature_names_in_) == ["a", "b"]
    gp.fit(local, -table.y)  # too late to change the lazy answer
    np.testing.assert_allclose(da.compute(*lazy), expected, atol=1e-9)
    with pytest.raises(ValueError, match="feature names"):
        gp.predict(frame[["b", "a"]])
    classifier = GPClassifier("rbf", random_state=0).fit(X, frame.label)
    assert list(classifier.predict(X).compute()) == list(classifier.predict(local))


@pytest.mark.slow
def test_transformers_train_on_chunks_and_transform_lazily(client, data, mapped, small_chunks):
    X = np.float32(data[0])
    lazy, rbm = da.from_array(X, 5000), McRBM(max_iter=1, random_state=0)
    found = clone(rbm).fit(lazy)
    np.testing.assert_array_equal(found.parameters_.C, rbm.fit(mapped(X)).parameters_.C)
    for model in (found, NystroemFeatures(n_components=5).fit(X)):
        codes = model.transform(lazy)
        assert codes.dtype == np.float32 and codes.chunks[0] == lazy.chunks[0]
        np.testing.assert_allclose(codes.compute(), model.transform(X), atol=1e-5)


@pytest.mark.slow
def test_a_workers_error_reaches_the_caller(client, data):
    data[0][9000, 0] = np.inf
    with pytest.raises(ValueError, match=r"Among rows.*infinity"):
        GPRegressor().fit(da.from_array(data[0], 5000), data[1])


@pytest.mark.slow
def test_the_command_line_shares_a_fit_out(client, data, tmp_path, small_chunks):
    X, y = data
    pd.DataFrame({"a": X[:9000, 0], "b": X[:9000, 1], "y": y[:9000]}).to_parquet(tmp_path / "t.pq")
    line = f"fit {tmp_path}/t.pq -t y -o {tmp_path}/m --scheduler {client.scheduler.address}"
    with distributed.get_task_stream(client) as stream:
        result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 0, result.output
    assert len(stream.data) >= 6  # three chunks, in two passes
    assert np.std(load(tmp_path / "m").predict(X[9000:9500]) - y[9000:9500]) < 0.11
