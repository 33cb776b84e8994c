"""The mcRBM's PyTorch side: on CPU tensors, and on a GPU where there is one."""

import pickle
from collections import Counter

import numpy as np
import pytest
from sklearn.base import clone

import phimap
from phimap.compute.backend import CPU_TENSORS, backend_for
from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.model.parameters import weights_of
from phimap.mcrbm.sampling import hmc
from phimap.mcrbm.sampling.dynamics import PlainDynamics
from phimap.mcrbm.sampling.fastest import dynamics_of
from tests.mcrbm.models import random_model

torch = pytest.importorskip("torch")


def both(estimator, device, *data):
    return (clone(estimator).set_params(device=each).fit(*data) for each in (device, "cpu"))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"recipe": "adam"},
        {"recipe": "2010", "l1_penalty": 0.1},
        {"sampler": "gibbs"},
        {"persistent": False},
    ],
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


def test_training_in_many_directions_agrees(device, rng):
    rbm = phimap.McRBM(4, n_mean_units=2, max_iter=1, batch_size=16, recipe="adam", random_state=0)
    found, expected = both(rbm, device, rng.laplace(size=(100, 33)))
    np.testing.assert_allclose(found.parameters_.C, expected.parameters_.C, atol=2e-3)


@pytest.mark.parametrize("sizes", [(5, 4, 3), (5, 4, 0), (0, 0, 3)], ids=str)
def test_the_tensors_move_and_gradient_are_the_plain_ones(sizes, device, rng):
    w, backend = weights_of(random_model(rng, 3, *sizes)), backend_for(device)
    layout, v = Layout.of(w), rng.normal(size=(40, 3)).astype(np.float32)
    plain = PlainDynamics(layout, layout.pack(w))
    fast = dynamics_of(layout, backend.asarray(plain.vector))
    draws, b_v = hmc.draw(rng, v, 0.6), np.float32([0.1, -0.2, 0.3])
    expected = plain.move(hmc.Target(0.7, 1.5, b_v), v, draws, 4)
    target, moved = hmc.Target(0.7, 1.5, backend.asarray(b_v)), backend.asarray(v)
    found = fast.move(target, moved, hmc.Draws(*map(backend.asarray, draws)), 4)
    assert 0 < expected.accepted.sum() < len(v)
    found += fast.contrast(moved[:15], moved[15:], (0.3, -0.2))
    expected += plain.contrast(v[:15], v[15:], (0.3, -0.2))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(backend.to_numpy(one), other, atol=1e-3, rtol=1e-4)


def test_mcrbm_densities_samples_and_imputation_agree(device, rng, monkeypatch):
    monkeypatch.setattr("phimap.mcrbm.sampling.annealing._PILOT_STEPS", 30)
    monkeypatch.setattr("phimap.mcrbm.fitted._N_COVERED", 128)
    X = rng.laplace(size=(200, 2))
    expected = phimap.McRBM(3, n_mean_units=2, max_iter=5, random_state=0).fit(X)
    found = pickle.loads(pickle.dumps(expected)).set_params(device=device)
    estimates = (each.log_partition(n_steps=30).estimate for each in (found, expected))
    assert next(estimates) == pytest.approx(next(estimates), abs=0.1)
    samples = found.sample(500, n_moves=5), expected.sample(500, n_moves=5)
    np.testing.assert_allclose(samples[0].std(axis=0), samples[1].std(axis=0), rtol=0.15)
    filled = found.impute([[np.nan, 0.5]] * 200)
    assert (filled[:, 1] == 0.5).all() and 0.3 < filled[:, 0].std() < 3


class Transfers(torch.overrides.TorchFunctionMode):
    """Count the calls that on a GPU would wait for its queue: reads, and plain uploads."""

    READS = ("item", "tolist", "numpy", "__bool__", "__float__", "__int__", "__index__")
    SIZED_BY_VALUES = ("nonzero", "bincount", "unique")

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name = getattr(function, "__name__", "")
        if name in ("__getitem__", "__setitem__"):
            parts = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]
            self.counts["waits"] += sum(
                isinstance(part, np.ndarray | list)
                or (torch.is_tensor(part) and (part.dtype == torch.bool or not part.ndim))
                for part in parts
            )
        moves = name == "to" and isinstance(arguments[-1], torch.device)
        self.counts["waits"] += moves or name in (*self.READS, *self.SIZED_BY_VALUES)
        return function(*arguments, **(keywords or {}))


@pytest.mark.parametrize(
    "arguments", [{}, {"recipe": "2010", "l1_penalty": 0.1}, {"persistent": False}], ids=str
)
def test_nothing_waits_for_the_device_within_an_epoch(arguments, rng, monkeypatch):
    from phimap.compute import graphs

    def count(n_updates):
        graphs._recorded.clear()
        rbm = phimap.McRBM(4, n_mean_units=2, max_iter=1, batch_size=8, n_leapfrog_steps=2)
        rbm.set_params(device=CPU_TENSORS, random_state=0, **arguments)
        with Transfers() as transfers, monkeypatch.context() as patch:
            upload, counts = graphs.upload, transfers.counts
            patch.setattr(graphs, "upload", lambda *a, **k: counts.update("u") or upload(*a, **k))
            rbm.fit(rng.laplace(size=(8 * n_updates, 3)))
        return counts["waits"], counts["u"]

    (waits, uploads), (later_waits, later_uploads) = count(80), count(130)
    assert 0 < waits == later_waits < 30
    assert 0 < later_uploads - uploads < 150  # a few for each update, and none waits


def test_divergence_on_a_device_is_found_at_the_end_of_the_epoch(device, rng):
    rbm = phimap.McRBM(learning_rate=1e3, n_leapfrog_steps=2, device=device, random_state=0)
    with pytest.raises(FloatingPointError, match="in epoch 1"):
        rbm.fit(rng.laplace(size=(600, 2)))


def test_the_passes_that_a_gps_tuner_records_never_wait_for_the_device(rng, monkeypatch):
    from phimap.compute import graphs

    def run(graph, run=graphs._Graph.run):
        with Transfers() as transfers:
            results = run(graph)
        waits.append(transfers.counts["waits"])
        return results

    graphs._recorded.clear()
    monkeypatch.setattr(graphs._Graph, "run", run)
    X, waits = rng.uniform(size=(40, 3)), []
    phimap.GPRegressor(coordinates=(0, 1), device=CPU_TENSORS).fit(X, np.sin(4 * X).sum(axis=1))
    # The rich kernel and the place's terms each have one pass for values and one for gradients.
    assert len(graphs._recorded) == 4
    assert len(waits) > 400 and not any(waits)
