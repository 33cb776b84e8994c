import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from phimap import McRBMParameters
from phimap.mcrbm.model.energy import Weights, free_energy, weight_force
from phimap.mcrbm.model.parameters import weights_of
from tests.mcrbm.models import gradient_of, grid, hidden_states, random_model


@st.composite
def models_and_rows(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    D, F, N, M = (draw(st.integers(least, 3)) for least in (1, 1, 0, 0))
    options = {"precision": draw(st.sampled_from([0, 1.5])), "normalize": draw(st.booleans())}
    return random_model(rng, D, F, N, M, **options), rng.normal(size=(3, D))


@given(models_and_rows())
def test_energies_equal_the_sums_as_written(case):
    m, (v, *_) = case
    h_c, h_m = (np.linspace(0.2, 1, len(b)) for b in (m.b_c, m.b_m))
    u = v / np.sqrt(v @ v / len(v) + 0.5) if m.normalize else v
    covariance = -0.5 * np.einsum("fn,n,if,i,jf,j", m.P, h_c, m.C, u, m.C, u) - m.b_c @ h_c
    mean = -np.einsum("i,im,m", v, m.W, h_m) - m.b_m @ h_m
    whole = covariance + mean + 0.5 * m.precision * v @ v - m.b_v @ v
    assert m.covariance_energy([v], [h_c]) == pytest.approx([covariance])
    assert m.mean_energy([v], [h_m]) == pytest.approx([mean])
    assert m.energy([v], [h_c], [h_m]) == pytest.approx([whole])


@given(models_and_rows())
def test_free_energy_and_conditionals_equal_sums_over_all_hidden_states(case):
    model, rows = case
    h_c, h_m = hidden_states(model)
    logs = np.array([-model.energy(np.tile(v, (len(h_c), 1)), h_c, h_m) for v in rows])
    np.testing.assert_allclose(model.free_energy(rows), -logsumexp(logs, axis=1), atol=1e-12)
    np.testing.assert_allclose(model.covariance_probabilities(rows), softmax(logs, axis=1) @ h_c)
    np.testing.assert_allclose(model.mean_probabilities(rows), softmax(logs, axis=1) @ h_m)


@given(models_and_rows())
def test_the_gradient_in_v_equals_finite_differences(case):
    model, rows = case
    expected = gradient_of(lambda v: model.free_energy(v).sum(), rows)
    np.testing.assert_allclose(model.free_energy_gradient(rows), expected, atol=1e-6)


@given(models_and_rows())
def test_the_gradient_in_every_weight_equals_finite_differences(case):
    w, rows = weights_of(case[0]), case[1]
    force = weight_force(w, rows)
    for name in Weights._fields[:-1]:

        def total(value, name=name):
            return free_energy(w._replace(**{name: value}), rows).sum()

        expected = gradient_of(total, np.asarray(getattr(w, name)))
        np.testing.assert_allclose(-getattr(force, name), expected, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("precision", [0, 1.2])
def test_the_visible_gaussian_has_the_moments_found_by_quadrature(precision):
    C, P, W = [[1, 0.3, -1], [0.2, 1, 0.5]], [[-1, 0], [-0.5, -1], [0, -2]], [[1, -1], [0.5, 2]]
    model = McRBMParameters(C, P, W, 0, 0, [0.1, -0.2], precision)
    points, _ = grid()
    h_c, h_m = np.ones((len(points), 2)), np.tile([1.0, 0.0], (len(points), 1))
    probabilities = softmax(-model.energy(points, h_c, h_m))
    (mean,), (covariance,) = model.visible_distribution(h_c[:1], h_m[:1])
    np.testing.assert_allclose(mean, probabilities @ points, atol=1e-8)
    np.testing.assert_allclose(covariance, np.cov(points.T, aweights=probabilities, ddof=0))


def test_a_visible_gaussian_that_does_not_exist_is_refused(rng):
    with pytest.raises(ValueError, match="singular"):
        random_model(rng, precision=0).visible_distribution([[0, 0]], [[1, 0]])
    with pytest.raises(ValueError, match="not Gaussian"):
        random_model(rng, normalize=True).visible_distribution([[1, 1]], [[1, 0]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_huge_unit_inputs_give_exact_probabilities_and_no_warning(dtype):
    model = McRBMParameters([[1]], [[-1, -1]], [[1e4, -1e4]], [1e4, -1e4], [0, 0])
    v = np.ones((1, 1), dtype)
    with warnings.catch_warnings(action="error"):
        assert model.covariance_probabilities(v).tolist() == [[1, 0]]
        assert model.mean_probabilities(v).tolist() == [[1, 0]]
        assert model.free_energy(v).tolist() == [-19999.5]
        assert model.free_energy_gradient(v).tolist() == [[-9999]]
    assert model.free_energy(v).dtype == dtype


def test_biases_may_be_columns(rng):
    flat, v = random_model(rng), rng.normal(size=(4, 2))
    biases = (b[:, None] for b in (flat.b_c, flat.b_m, flat.b_v))
    columns = McRBMParameters(flat.C, flat.P, flat.W, *biases, flat.precision)
    np.testing.assert_array_equal(columns.free_energy(v), flat.free_energy(v))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"C": np.ones((3, 2))}, "transposed"),
        ({"P": np.ones(3)}, "P must be a matrix"),
        ({"W": np.full((2, 2), np.nan)}, "W contains NaN"),
        ({"b_c": np.ones(3)}, "b_c must hold 2"),
        ({"precision": -1}, "precision=-1"),
    ],
)
def test_bad_weights_are_refused_by_name(rng, change, message):
    with pytest.raises(ValueError, match=message):
        McRBMParameters(**vars(random_model(rng)) | change)


@pytest.mark.parametrize(
    ("v", "message"),
    [([[1, 2, 3]], "v must have shape"), ([[np.nan, 0]], "NaN"), ([[1e200, 0]], "overflows")],
)
def test_bad_rows_are_refused_by_name(rng, v, message):
    with pytest.raises(ValueError, match=message):
        random_model(rng).free_energy(v)
