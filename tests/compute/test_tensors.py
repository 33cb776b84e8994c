"""The PyTorch side against the NumPy side: on CPU tensors, and on a GPU where there is one."""

import pickle
from collections import Counter
from copy import copy
from functools import partial

import numpy as np
import pytest
from scipy.linalg import LinAlgWarning
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import phimap
from phimap.compute import backend
from phimap.compute.backend import NUMPY, backend_for
from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.gp import model
from phimap.gp.factor import factorise, without_waiting
from tests.reference import UNIT

torch = pytest.importorskip("torch")


@pytest.fixture
def data(rng):
    X = rng.uniform(-2, 2, (240, 2))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=len(X))


def both(estimator, device, *data):
    return (clone(estimator).set_params(device=each).fit(*data) for each in (device, "cpu"))


@pytest.mark.parametrize("name", ["NystroemFeatures", "EigenFeatures", "TaylorFeatures"])
def test_feature_maps_agree(name, device, data):
    sizes = {"NystroemFeatures": {"n_components": 20, "random_state": 0}}.get(name, {})
    found, expected = both(getattr(phimap, name)(**sizes), device, data[0][:20])
    for X, tolerance in ((data[0], 1e-8), (np.float32(data[0]), 1e-3)):
        np.testing.assert_allclose(found.transform(X), expected.transform(X), atol=tolerance)
        np.testing.assert_allclose(found.residual(X), expected.residual(X), atol=tolerance)


@pytest.mark.parametrize("path", ["exact", "local", "cells", "variance", "none"])
@pytest.mark.slow
def test_a_tuned_gp_agrees(path, device, data, monkeypatch):
    if path in ("local", "cells"):
        monkeypatch.setattr(model, "EXACT_UP_TO", 0)
    correction = path if path in ("cells", "variance", "none") else "full"
    gp = phimap.GPRegressor(correction=correction, n_components=30, n_neighbors=20, random_state=0)
    found, expected = both(gp, device, *data)
    assert found.choices_ == expected.choices_
    queries = data[0][:15] * 1.3
    for asked in ({"return_std": True}, {"return_cov": True}):
        results = found.predict(queries, **asked), expected.predict(queries, **asked)
        for a, b in zip(*results, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)  # tuning is in float32
    on_cpu = pickle.loads(pickle.dumps(found)).set_params(device="cpu")
    np.testing.assert_allclose(on_cpu.novelty(queries), found.novelty(queries), atol=1e-8)


def count_transfers(device, monkeypatch, work):
    """Count the moves between the host and the device, where reading any value is one."""
    counts, kind = Counter(), type(backend_for(device))

    def counted(function, name):
        return lambda *arguments: counts.update([name]) or function(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(kind, "to_numpy", counted(kind.to_numpy, "reads"))
        for name in ("__bool__", "__float__", "__int__", "__index__", "item", "tolist"):
            patch.setattr(torch.Tensor, name, counted(getattr(torch.Tensor, name), "reads"))
        upload = kind.asarray
        patch.setattr(kind, "asarray", lambda self, a: counts.update(up=a.size) or upload(self, a))
        work()
    return counts


@pytest.mark.parametrize("correction", ["full", "variance"])
def test_transfers_do_not_grow_with_the_batches(correction, device, rng, monkeypatch):
    monkeypatch.setattr(model, "EXACT_UP_TO", 0)
    monkeypatch.setattr(type(backend_for(device)), "batch_factor", 1)
    given = {"length_scale": 1.0, "signal_variance": 1.0, "noise_variance": 0.1, "device": device}
    gp = phimap.GPRegressor("rbf", correction=correction, n_components=32, n_neighbors=8, **given)
    X = rng.normal(size=(9000, 2))
    gp.fit(X[:100], X[:100, 0])

    def work(n):
        copy(gp).partial_fit(X[:n], X[:n, 0]).predict(X[: n // 4], return_std=True)

    few, many = (count_transfers(device, monkeypatch, partial(work, n)) for n in (1000, 9000))
    assert 0 < many["reads"] == few["reads"] < 20
    assert many["up"] - few["up"] < 8000 * 16  # the rows and their numbers, never their features


def test_a_failed_factor_is_repeated_with_jitter(device):
    tensors = backend_for(device)
    stack = np.array([np.eye(2), np.ones((2, 2))])
    with pytest.warns(LinAlgWarning, match="1e-10"):
        lower = without_waiting(lambda factorise: factorise(tensors.asarray(stack.copy())))
    np.testing.assert_allclose(tensors.to_numpy(lower @ lower.mT), stack, atol=1e-9)


def test_jitter_goes_only_to_the_matrices_that_failed():
    with pytest.warns(LinAlgWarning):
        lower = factorise(np.array([np.eye(2), np.ones((2, 2))]))
    np.testing.assert_array_equal(lower[0], np.eye(2))


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_cells_that_are_solved_again_after_a_failure_are_right(device, data, monkeypatch):
    monkeypatch.setattr(model, "EXACT_UP_TO", 0)
    gp = phimap.GPRegressor(**UNIT, noise_variance=0.01, correction="cells", n_neighbors=8)
    expected = clone(gp.set_params(random_state=0)).fit(*data).predict(data[0])

    def fails_once(work):
        work(lambda matrix: backend.backend_of(matrix).cholesky(-matrix))
        return work(factorise)

    monkeypatch.setattr("phimap.gp.posteriors.cells.without_waiting", fails_once)
    found = gp.set_params(device=device).fit(*data).predict(data[0])
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("wild", [-999_999_999, 1e15])
def test_a_mistyped_cell_does_not_blur_the_other_rows_distances(device, rng, wild):
    rows, tensors = rng.normal(size=(2000, 3)), backend_for(device)
    rows[0, 0] = wild
    found = tensors.nearest([Index(rows)], tensors.asarray(rows[1:50]), 5, memory=10**7)
    np.testing.assert_array_equal(tensors.to_numpy(found), cdist(rows[1:50], rows).argsort()[:, :5])


def test_no_tensor_outgrows_the_memory_budget(device, rng):
    X, sizes = rng.normal(size=(20_000, 2)), []
    gp = phimap.GPRegressor(**UNIT, noise_variance=0.1, n_components=16, n_neighbors=8)
    gp.fit(X, X[:, 0]).set_params(device=device, memory="8MB")

    class Sizes(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            sizes.append(result.nbytes if torch.is_tensor(result) else 0)
            return result

    with Sizes():
        gp.predict(X[:2000], return_std=True)
    assert 1e6 < max(sizes) <= 8e6


def test_tf32_is_off_during_a_call_and_back_on_after_it(device):
    products = torch.backends.cuda.matmul
    products.fp32_precision = "tf32"
    during = list(Engine(backend_for(device)).map(lambda _: products.fp32_precision, [0]))
    after, products.fp32_precision = products.fp32_precision, "none"
    assert (during, after) == (["ieee"], "tf32")


def test_tf32_is_left_as_it_was_set_in_either_way(device):
    engine, products = Engine(backend_for(device)), torch.backends.cuda.matmul
    torch.backends.fp32_precision = "tf32"
    assert list(engine.map(lambda _: products.fp32_precision, [0])) == ["ieee"]
    torch.backends.fp32_precision = "ieee"
    inherited, torch.backends.fp32_precision = products.fp32_precision, "none"
    torch.set_float32_matmul_precision("high")
    during, after = list(engine.map(lambda _: products.allow_tf32, [0])), products.allow_tf32
    torch.set_float32_matmul_precision("highest")
    assert (inherited, during, after) == ("ieee", [False], True)


def test_a_small_fit_on_the_cpu_keeps_its_threads_and_the_cpus_budget(device, monkeypatch):
    monkeypatch.setattr(backend_for(device), "fewest_rows", 1000)
    monkeypatch.setattr(backend_for(device), "usual_memory", 10**10)
    engine = Engine.of(phimap.GPRegressor(device=device, n_jobs=1)).for_rows(10)
    assert (engine.backend, engine.n_threads, engine.memory) == (backend_for("cpu"), 1, 512 * 10**6)


def test_graphs_are_dropped_all_together(device):
    from phimap.compute import graphs

    graphs._recorded.clear()
    tensors, kept = backend_for(device), []
    for n in range(1, 20):
        a = tensors.asarray(np.ones((n, n)))
        assert float(graphs.replay(square, None, a)[0].sum()) == n**3
        kept.append(len(graphs._recorded))
    assert kept == [*range(1, 17), 1, 2, 3]


def square(settings, a):
    return [a @ a]


def test_classes_outliers_and_kernel_objects_agree(device, data):
    X, y = data[0][:80], data[1][:80]
    found, expected = both(
        phimap.GPClassifier("rbf", random_state=0), device, X, np.sign(y.round())
    )
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-5)
    for gp in (phimap.GPRegressor("rbf", robust=True), phimap.GPRegressor(RBF() + WhiteKernel())):
        found, expected = both(gp.set_params(random_state=0), device, X, y)
        np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=1e-5)


def test_neighbours_agree_even_in_their_ties(device, rng):
    rows = 1.7e9 + rng.integers(0, 9, (700, 3))
    indexes = [Index(rows[:600]), Index(rows[600:])]
    found, expected = (
        each.to_numpy(each.nearest(indexes, each.asarray(rows[:20]), 30, memory=50_000))
        for each in (backend_for(device), NUMPY)
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("n", "most"), [(1, 5), (700, 1000), (1301, 7), (3000, 512)])
@pytest.mark.parametrize("levels", [1, 4, 10**6])
def test_blocks_agree_even_in_their_ties(device, rng, n, most, levels):
    rows, tensors = rng.integers(0, levels, (n, 3)) * [1.0, 1.3, 0.6], backend_for(device)
    found, expected = tensors.split_rows(tensors.asarray(rows), most), NUMPY.split_rows(rows, most)
    assert list(map(list, found)) == list(map(list, expected))


def test_a_missing_gpu_names_the_install_command(monkeypatch):
    monkeypatch.setattr(backend, "has_gpu", lambda: False)
    with pytest.raises(ValueError, match=r"pip install '\.\[gpu\]'"):
        phimap.GPRegressor(device="cuda").fit([[0.0]], [0.0])


def test_a_fit_of_few_rows_stays_on_the_cpu(data, monkeypatch):
    tensors = backend_for("_tensors")
    monkeypatch.setattr(tensors, "fewest_rows", len(data[0]) + 1)
    with monkeypatch.context() as during_fit:
        during_fit.setattr(tensors, "asarray", lambda values: pytest.fail("rows were sent"))
        found, expected = both(phimap.GPRegressor(random_state=0), "_tensors", *data)
    assert found.predict(data[0]) == pytest.approx(expected.predict(data[0]), abs=1e-8)
