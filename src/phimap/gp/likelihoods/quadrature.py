"""Integrals over a normal latent value, by Gauss-Hermite rules."""

from collections.abc import Callable
from math import factorial
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander
from scipy.special import logsumexp, ndtr

from phimap.compute.jit import exp, fused
from phimap.compute.lanes import larger, load_at, log, store_at, width_of, zero_for
from phimap.gp.likelihoods.base import Latent, RegressorLikelihood, Sites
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
    return _sites(cavity, shift, narrowed, width, total)


def logistic_sites(successes: np.ndarray, failures: np.ndarray, cavity: Latent) -> Sites:
    """Give `matched_sites` for the likelihood ``σ(f)^successes · σ(-f)^failures``, fused."""
    mean, variance = cavity.mean, np.maximum(cavity.variance, _LEAST_VARIANCE)
    given = np.hstack(
        np.broadcast_arrays(successes, failures, mean, variance), dtype=float
    ).T.copy()
    out = np.empty_like(given)
    _logistic_moments(given, NODES, np.log(WEIGHTS) + NODES**2 / 2, out)
    shift, narrowed, width, total = out[:, :, None]
    return _sites(cavity, shift, narrowed, width, total + np.log(width**2 / variance) / 2)


def _sites(cavity: Latent, shift: Any, narrowed: Any, width: Any, total: Any) -> Sites:
    """Give the sites that shift the cavities' means, and leave them these variances."""
    mean, variance = cavity.mean, np.maximum(cavity.variance, _LEAST_VARIANCE)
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


@fused
def _logistic_moments(given: Any, nodes: Any, log_weights: Any, out: Any) -> None:
    """Fill each row's shift, variance and width as `matched_sites` does, and its log mass."""
    terms = np.empty((len(nodes), width_of(out)))
    for i in range(given.shape[1]):
        a, b, mean, variance = given[0, i], given[1, i], given[2, i], given[3, i]
        f, low, high, curvature = mean, -np.inf, np.inf, 1.0
        for _ in range(100):
            small = exp(-abs(f))
            p, q = (1.0, small) if f > 0 else (small, 1.0)
            slope = (a * q - b * p) / (1 + small) - (f - mean) / variance
            curvature = (a + b) * small / (1 + small) ** 2 + 1 / variance
            if not slope**2 > 1e-6 * curvature:
                break
            low, high = (f, high) if slope > 0 else (low, f)
            step = f + min(max(slope / curvature, -_LONGEST_STEP), _LONGEST_STEP)
            f = step if low < step < high else (low + high) / 2
        out[0, i], out[2, i] = f - mean, 1 / np.sqrt(curvature)
    for i in range(0, given.shape[1], width_of(out)):
        a, b, mean = load_at(given, 0, i), load_at(given, 1, i), load_at(given, 2, i)
        mode, width, half = load_at(out, 0, i), load_at(out, 2, i), 0.5 / load_at(given, 3, i)
        top = zero_for(out) - np.inf
        for k in range(len(nodes)):
            moved = mode + width * nodes[k]
            above, below = larger(mean + moved, 0), larger(0 - mean - moved, 0)
            loss = a * below + b * above + (a + b) * _log1p(exp(0 - above - below))
            term = log_weights[k] - loss - half * moved * moved
            top = larger(top, term)
            store_at(terms, k, 0, term)
        total = first = second = zero_for(out)
        for k in range(len(nodes)):
            share = exp(load_at(terms, k, 0) - top)
            total = total + share
            first = first + share * nodes[k]
            second = second + share * nodes[k] ** 2
        first /= total
        store_at(out, 0, i, mode + width * first)
        store_at(out, 1, i, width * width * (second / total - first * first))
        store_at(out, 3, i, top + log(total))


@fused
def _log1p(x: Any) -> Any:
    """Give ``log(1 + x)`` for x from 0 to 1, by the series of ``2 artanh(x / (2 + x))``."""
    s = x / (2 + x)
    total = 0 * s
    for k in range(29, 0, -2):
        total = total * (s * s) + 2 / k
    return s * total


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


class Curved(RegressorLikelihood):
    """What the likelihoods whose link is no straight line share."""

    def deviation_of_expected(self, latent: Latent) -> np.ndarray:
        """Give the deviation of the expected target."""
        values = self.expected(latent.at(points(latent)))
        return np.sqrt((values - (values @ WEIGHTS)[..., None]) ** 2 @ WEIGHTS)

    def covariance(self, latent: Latent, correlation: np.ndarray) -> np.ndarray:
        """Give that of the expected targets, by Mehler's expansion."""
        values, degrees = self.expected(latent.at(points(latent))), np.arange(len(NODES))
        norms = np.sqrt([float(factorial(degree)) for degree in degrees])
        terms = (values * WEIGHTS) @ (hermevander(NODES, degrees[-1]) / norms)
        total = np.zeros((*correlation.shape, values.shape[1]))
        for term in np.moveaxis(terms, -1, 0)[:0:-1]:
            total += term[:, None] * term
            total *= correlation[..., None]
        return total
