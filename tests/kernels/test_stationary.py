import numpy as np
import pytest
from numpy.testing import assert_allclose

from phimap.kernels import stationary
from phimap.kernels.stationary import Stationary
from tests.reference import KERNELS

pytestmark = pytest.mark.parametrize("name", KERNELS)


@pytest.fixture(params=["fused", "plain"], autouse=True)
def version(request, monkeypatch):
    for name in ("values", "values_and_slopes") if request.param == "plain" else ():
        monkeypatch.setattr(stationary, name, getattr(stationary, name).dispatch(object))


def two_terms(name, theta):
    terms = np.exp(theta).reshape(2, -1)
    return Stationary((name,) * len(terms), terms[:, 0], terms[:, 1:])


@pytest.mark.parametrize("d", [1, 4, 7])
def test_values_are_scikit_learns(rng, name, d):
    a, b = rng.normal(size=(30, d)), rng.normal(size=(21, d))
    kernel = two_terms(name, rng.normal(size=2 * d + 2))
    first, second = (
        w * KERNELS[name](1 / s) for w, s in zip(kernel.weights, kernel.stretch, strict=True)
    )
    assert_allclose(kernel(a, b), (first + second)(a, b), atol=1e-14)
    assert_allclose(kernel(a), (first + second)(a), atol=1e-14)
    assert_allclose(kernel.diagonal(a), (first + second).diag(a))


def test_far_rows_have_a_kernel_of_exactly_zero(name):
    assert_allclose(Stationary.plain(name, 1)(np.array([[0.0], [1e100]])), np.eye(2))


def test_derivatives_match_finite_differences(rng, name):
    rows, alpha, theta = rng.normal(size=(25, 3)), rng.normal(size=(25, 2)), rng.normal(size=8) / 2
    rows[1] = rows[0]
    W = np.cov(rng.normal(size=(25, 40)))
    values, derivatives = two_terms(name, theta).linearise(rows[None])
    by_name = derivatives(W[None], alpha[None])
    pairs = zip(by_name["weights"], by_name["stretch"], strict=True)
    traces, products = (np.concatenate(pair, -1)[0, ..., :] for pair in pairs)
    order = [0, 2, 3, 4, 1, 5, 6, 7]  # each term's weight, then its stretch
    traces, products = traces[order], products[..., order]
    assert_allclose(values[0], two_terms(name, theta)(rows), atol=1e-14)
    for p, step in enumerate(1e-6 * np.eye(8)):
        change = (two_terms(name, theta + step)(rows) - two_terms(name, theta - step)(rows)) / 2e-6
        assert_allclose(traces[p], np.sum(W * change), atol=1e-7)
        assert_allclose(products[:, :, p], (change @ alpha).T, atol=1e-7)


def test_input_gradients_match_finite_differences(rng, name):
    rows, alpha = rng.normal(size=(25, 3)), rng.normal(size=(25, 2))
    kernel = two_terms(name, rng.normal(size=8) / 2)
    gradients = kernel.input_gradients(rows[None], alpha[None])[0]
    for c, step in enumerate(1e-6 * np.eye(3)):
        change = (kernel(rows + step, rows) - kernel(rows - step, rows)) @ alpha / 2e-6
        assert_allclose(gradients[:, :, c], change.T, atol=1e-6)


def test_a_faint_term_of_tiny_scale_does_not_decide_what_is_near(name):
    kernel = Stationary((name, name), np.array([1, 1e-4]), np.array([[1.0, 3.0], [1e6, 1.0]]))
    assert_allclose(kernel.matching_stretch(0.9), [1, 3], rtol=0.01)
