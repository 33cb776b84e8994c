import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.model.parameters import weights_of
from phimap.mcrbm.sampling import gibbs, hmc
from phimap.mcrbm.sampling.dynamics import FusedDynamics, PlainDynamics
from phimap.mcrbm.sampling.fastest import dynamics_of
from tests.mcrbm.models import assert_follows, random_model


def both(w):
    layout = Layout.of(w)
    plain, fused = PlainDynamics(layout, layout.pack(w)), dynamics_of(layout, layout.pack(w))
    assert isinstance(fused, FusedDynamics)
    return plain, fused


@st.composite
def cases(draw):
    """Sizes on both sides of a panel, a tile and a run of logarithms; sparse and dense P."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    D, n_rows = draw(st.sampled_from([1, 5, 6, 13])), draw(st.sampled_from([1, 16, 37]))
    F, N, M = (draw(st.sampled_from([0, 1, 6, 7, 70])) for _ in range(3))
    w = weights_of(random_model(rng, D, F, N, M, normalize=draw(st.booleans())))
    kept = rng.random((F, N)) < draw(st.sampled_from([0.1, 1]))
    w = w._replace(C=w.C / np.sqrt(D), P=w.P * kept / max(F, 1), W=w.W / np.sqrt(M + 1))
    return w, rng.standard_normal((n_rows, D), np.float32), rng


@given(cases(), st.sampled_from([1, 7]), st.sampled_from([1.0, 0.3]))
def test_a_fused_move_equals_the_plain_one(case, n_steps, strength):
    w, v, rng = case
    draws, (plain, fused) = hmc.draw(rng, v, 0.2), both(w)
    target = plain.target._replace(strength=strength)
    expected = hmc.move(w, target, v.astype(float), draws, n_steps)
    for dynamics in plain, fused:
        moved = dynamics.move(target, v, draws, n_steps)
        np.testing.assert_array_equal(moved.accepted, expected.accepted)
        np.testing.assert_allclose(moved.v, expected.v, atol=1e-3)
        np.testing.assert_allclose(moved.unit_energy, expected.unit_energy, rtol=1e-4, atol=1e-3)


@given(cases(), st.sampled_from([0, 3, 20]))
def test_the_fused_gradient_equals_the_plain_one(case, n_data):
    w, chains, rng = case
    data = rng.standard_normal((n_data, chains.shape[1]), np.float32)
    expected, found = (dynamics.contrast(data, chains, (0.3, -0.1)) for dynamics in both(w))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("kind", [0, 1], ids=["plain", "fused"])
def test_hmc_draws_from_the_model_even_with_steps_that_are_often_rejected(rng, kind, normalize):
    model = random_model(rng, normalize=normalize)
    dynamics, v = both(weights_of(model))[kind], np.full((4000, 2), 2, np.float32)
    for _ in range(60):
        v, accepted, _ = dynamics.move(dynamics.target, v, hmc.draw(rng, v, 1.1), 3)
    assert 0.2 < accepted.mean() < 0.85
    assert_follows(v, model)


def test_gibbs_sampling_draws_from_the_model(rng):
    model, v = random_model(rng), np.full((4000, 2), 2.0)
    for _ in range(40):
        v = gibbs.sweep(weights_of(model), v, gibbs.noise(rng, 4000, 2, 4))
    assert_follows(v, model)


@pytest.mark.parametrize("kind", [0, 1], ids=["plain", "fused"])
def test_a_trajectory_that_overflows_is_rejected(rng, kind):
    dynamics = both(weights_of(random_model(rng)))[kind]
    v = rng.standard_normal((20, 2), np.float32)
    moved = dynamics.move(dynamics.target, v, hmc.draw(rng, v, 1e6), 20)
    assert not moved.accepted.any()
    assert np.isfinite(moved.unit_energy).all()
    np.testing.assert_array_equal(moved.v, v)
