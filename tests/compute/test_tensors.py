"""The PyTorch side against the NumPy side: on CPU tensors, and on a GPU where there is one."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import phimap
from phimap.compute import backend
from phimap.compute.backend import CPU_TENSORS, NUMPY, backend_for, has_gpu
from phimap.compute.neighbours import Index
from phimap.gp import model

torch = pytest.importorskip("torch")


class AsOnAGpu(torch.overrides.TorchFunctionMode):
    """Refuse what CPU tensors forgive and a GPU's do not: silent mixing with NumPy arrays."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name = getattr(function, "__name__", "")
        assert name != "__array__", "a tensor was taken for a NumPy array"
        if name not in ("asarray", "tensor", "__getitem__"):
            operands = arguments[2:] if name == "__setitem__" else arguments
            assert not any(isinstance(each, np.ndarray) for each in operands), name
        return function(*arguments, **(keywords or {}))


@pytest.fixture(params=[CPU_TENSORS, "cuda"] if has_gpu() else [CPU_TENSORS])
def device(request):
    # A tensor that is made without naming its device lands on one that mixes with no other.
    with torch.device("meta"), AsOnAGpu():
        yield request.param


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


@pytest.mark.parametrize("path", ["exact", "local", "variance", "none"])
def test_a_tuned_gp_agrees(path, device, data, monkeypatch):
    if path == "local":
        monkeypatch.setattr(model, "EXACT_UP_TO", 0)
    correction = path if path in ("variance", "none") else "full"
    gp = phimap.GPRegressor(correction=correction, n_components=30, n_neighbors=20, random_state=0)
    found, expected = both(gp, device, *data)
    assert found.choices_ == expected.choices_
    queries = data[0][:15] * 1.3
    for asked in ({"return_std": True}, {"return_cov": True}):
        results = found.predict(queries, **asked), expected.predict(queries, **asked)
        for a, b in zip(*results, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)
    on_cpu = pickle.loads(pickle.dumps(found)).set_params(device="cpu")
    np.testing.assert_allclose(on_cpu.novelty(queries), found.novelty(queries), atol=1e-8)


def test_classes_outliers_and_kernel_objects_agree(device, data):
    X, y = data[0][:80], data[1][:80]
    found, expected = both(
        phimap.GPClassifier("rbf", random_state=0), device, X, np.sign(y.round())
    )
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-5)
    for gp in (phimap.GPRegressor("rbf", robust=True), phimap.GPRegressor(RBF() + WhiteKernel())):
        found, expected = both(gp.set_params(random_state=0), device, X, y)
        np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=1e-5)


def test_neighbours_agree_even_in_their_ties(device, rng, monkeypatch):
    monkeypatch.setattr("phimap.compute.tensors._DISTANCES_AT_ONCE", 3000)
    rows = 1.7e9 + rng.integers(0, 9, (700, 3))
    indexes = [Index.of(rows[:600]), Index.of(rows[600:])]
    found, expected = (
        each.to_numpy(each.nearest(indexes, each.asarray(rows[:20]), 30))
        for each in (backend_for(device), NUMPY)
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"recipe": "2010", "l1_penalty": 0.1}, {"sampler": "gibbs"}, {"persistent": False}],
    ids=str,
)
def test_mcrbm_training_agrees(arguments, device, rng):
    X = rng.laplace(size=(210, 3))
    rbm = phimap.McRBM(4, n_mean_units=2, max_iter=2, batch_size=16, random_state=0, **arguments)
    found, expected = both(rbm.set_params(n_leapfrog_steps=3), device, X)
    np.testing.assert_allclose(found.parameters_.C, expected.parameters_.C, atol=2e-3)
    np.testing.assert_allclose(found.transform(X), expected.transform(X), atol=1e-2)
    np.testing.assert_allclose(
        found.history_["free_energy"], expected.history_["free_energy"], 1e-2
    )


def test_mcrbm_densities_samples_and_imputation_agree(device, rng, monkeypatch):
    monkeypatch.setattr("phimap.mcrbm.sampling.annealing._PILOT_STEPS", 30)
    monkeypatch.setattr("phimap.mcrbm.fitted._N_STARTS", 128)
    X = rng.laplace(size=(200, 2))
    expected = phimap.McRBM(3, n_mean_units=2, max_iter=5, random_state=0).fit(X)
    found = pickle.loads(pickle.dumps(expected)).set_params(device=device)
    estimates = (each.log_partition(n_steps=30).estimate for each in (found, expected))
    assert next(estimates) == pytest.approx(next(estimates), abs=0.1)
    samples = found.sample(500, n_moves=5), expected.sample(500, n_moves=5)
    np.testing.assert_allclose(samples[0].std(axis=0), samples[1].std(axis=0), rtol=0.15)
    filled = found.impute([[np.nan, 0.5]] * 200)
    assert (filled[:, 1] == 0.5).all() and 0.3 < filled[:, 0].std() < 3


def test_a_replayed_trajectory_never_reads_a_value():
    """CUDA graphs need that, and tensors on the meta device have no values to read."""
    from phimap.mcrbm.sampling.dynamics import _contrast, _trajectory

    def empty(*shapes):
        return [torch.empty(shape, device="meta") for shape in shapes]

    weights = empty((3, 4), (4, 4), (3, 2), (4,), (2,), (3,), ())
    moved = _trajectory(True, 2, *empty((2,), (3,), (8, 3), (8, 3), (8,), (8,)), *weights)
    assert moved.v.shape == (8, 3)
    assert _contrast(True, (1.0, -1.0), *empty((5, 3), (8, 3)), *weights)[0].shape == (3, 4)


def test_a_missing_gpu_names_the_install_command(monkeypatch):
    monkeypatch.setattr(backend, "has_gpu", lambda: False)
    with pytest.raises(ValueError, match=r"pip install '\.\[gpu\]'"):
        phimap.GPRegressor(device="cuda").fit([[0.0]], [0.0])
