"""Integrals over a normal latent value, by Gauss-Hermite rules."""

from collections.abc import Callable
from math import factorial

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander
from scipy.special import logsumexp, ndtr

from phimap.gp.likelihoods.base import Latent, Sites
from phimap.gp.likelihoods.propagation import LEAST_PRECISION

NODES, WEIGHTS = hermegauss(32)
WEIGHTS /= WEIGHTS.sum()

_LEAST_VARIANCE = 1e-9
# In the latent's units. Newton's method overshoots where a likelihood is exponential.
_LONGEST_STEP = 3.0

Elementwise = Callable[[np.ndarray], np.ndarray]


def points(latent: Latent) -> np.ndarray:
    """Give the latent values at which `WEIGHTS` average a function, along a new last axis."""
    return latent.mean[..., None] + np.sqrt(latent.variance)[..., None] * NODES


def matched_sites(
    log_density: Elementwise,
    derivatives: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    cavity: Latent,
) -> Sites:
    """Give the sites of expectation propagation (Minka, 2001) for a log-concave likelihood.

    A site times its cavity has the mean and variance of the real row's likelihood times the cavity.
    `derivatives` gives the log density's slope and minus its curvature. Both take (n, k) values.
    """
    mean, variance = cavity.mean, np.maximum(cavity.variance, _LEAST_VARIANCE)
    mode, width = _mode(derivatives, mean, variance)
    moved = mode - mean + width * NODES
    log_terms = log_density(mean + moved) + (NODES**2 - moved**2 / variance) / 2
    log_terms += np.log(WEIGHTS) + np.log(width**2 / variance) / 2
    total = logsumexp(log_terms, axis=1, keepdims=True)
    shares = np.exp(log_terms - total)
    shift = np.vecdot(shares, moved)[:, None]
    narrowed = np.vecdot(shares, (moved - shift) ** 2)[:, None]
    narrowed = np.maximum(narrowed, 1e-6 * width**2)  # a sharp edge can fall between the nodes
    noise = 1 / np.maximum(1 / narrowed - 1 / variance, LEAST_PRECISION)
    return Sites(mean + shift * (1 + noise / variance), noise[:, 0], total[:, 0])


def _mode(derivatives: Callable, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, ...]:
    """Give the peak of cavity times likelihood, and its width, by Newton steps within a bracket."""
    f, low, high = mean, np.full_like(mean, -np.inf), np.full_like(mean, np.inf)
    for _ in range(100):
        slope, curvature = derivatives(f)
        slope, curvature = slope - (f - mean) / variance, curvature + 1 / variance
        is_far = slope**2 > 1e-6 * curvature
        if not is_far.any():
            break
        low, high = np.where(slope > 0, f, low), np.where(slope > 0, high, f)
        step = f + np.clip(slope / curvature, -_LONGEST_STEP, _LONGEST_STEP)
        f = np.where(is_far, np.where((low < step) & (step < high), step, (low + high) / 2), f)
    return f, curvature**-0.5


def probability_above(
    latent: Latent, cdf: Elementwise, quantiles: np.ndarray, variance: np.ndarray | float
) -> np.ndarray:
    """Give the chance that the latent exceeds a threshold, which has that variance.

    The rule runs over the narrower of the two, against which the other is smooth. `quantiles` are
    the threshold's at the levels of `NODES`.
    """
    deviation = np.sqrt(np.maximum(latent.variance, 1e-300))[..., None]
    over_threshold = ndtr((latent.mean[..., None] - quantiles) / deviation) @ WEIGHTS
    return np.where(latent.variance > variance, over_threshold, cdf(points(latent)) @ WEIGHTS)


def covariance_of(values: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Give the covariance of a function from its `values` at `points`, by Mehler's expansion."""
    degrees = np.arange(len(NODES))
    norms = np.sqrt([float(factorial(degree)) for degree in degrees])
    terms = (values * WEIGHTS) @ (hermevander(NODES, degrees[-1]) / norms)
    total = np.zeros((*correlation.shape, values.shape[1]))
    for term in np.moveaxis(terms, -1, 0)[:0:-1]:
        total += term[:, None] * term
        total *= correlation[..., None]
    return total
