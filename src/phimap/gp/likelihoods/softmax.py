"""Three or more classes, whose probabilities are the softmax of a function each.

A row's site has one variance for all classes, so that they share one factorisation. The average of
the softmax over a normal distribution is taken as the softmax of a shrunken mean (MacKay, 1992).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from phimap.gp.likelihoods.base import Latent, Likelihood, Sites
from phimap.gp.likelihoods.bernoulli import unit_weight
from phimap.gp.likelihoods.propagation import LEAST_PRECISION, site_density, towards
from phimap.gp.rows import Rows

_STEPS_FOR_COPIES = 12


@dataclass(frozen=True)
class Softmax(Likelihood):
    """Y has each class's indicator. `phimap.gp.likelihoods.base` describes each method."""

    unit: float = 1.0  # the weight that counts as one label

    name, first_noise, joins_targets = "softmax", 0.0, True

    def suited(self, rows: Rows) -> "Softmax":
        return Softmax(unit_weight(rows))

    def is_normal(self, rows: Rows) -> bool:
        return False

    def working(self, rows: Rows) -> np.ndarray:
        """Give the indicators, moved so that their means are the classes' log frequencies."""
        mean = np.average(rows.Y, axis=0, weights=rows.weights)
        logs = np.log(np.maximum(mean, rows.weights.min() / rows.weights.sum() / 2))
        return logs - logs.mean() + 4 * (rows.Y - mean)

    def scale(self, own: np.ndarray) -> np.ndarray:
        return np.full_like(own, 2.0)

    def prior_mean(self, mean: np.ndarray, variance: float) -> np.ndarray:
        """Far from all rows the probabilities are the frequencies."""
        return mean * _shrinkage(variance)

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        """A row of weight w is w labels, and each has the other w - 1 in its own cavity."""
        w, mean, variance = rows.weights / self.unit, cavity.mean, cavity.variance[:, :1]
        own_mean, own_variance = mean.copy(), variance.copy()
        at = np.flatnonzero(w > 1)
        for _ in range(_STEPS_FOR_COPIES if len(at) else 0):
            one = _sites(rows.Y[at], own_mean[at], own_variance[at])
            gained = variance[at] * ((w[at] - 1) / one.noise)[:, None]
            own_mean[at] = towards(own_mean[at], (mean[at] + gained * one.targets) / (1 + gained))
            own_variance[at] = variance[at] / (1 + gained)
        one = _sites(rows.Y, own_mean, own_variance)
        whole = one._replace(noise=one.noise / w)
        log_density = w * (one.log_density - site_density(one, own_mean, own_variance))
        log_density += site_density(whole, mean, variance)
        log_density += one.rank * ((1 - w) * np.log(2 * np.pi * one.noise) - np.log(w)) / 2
        return whole._replace(log_density=log_density)

    def probability(self, latent: Latent) -> np.ndarray:
        """Give each class's probability."""
        return softmax(latent.mean / _shrinkage(latent.variance), axis=1)


def _shrinkage(variance: np.ndarray | float) -> np.ndarray:
    """Give MacKay's divisor for the difference of two classes' functions."""
    return np.sqrt(1 + np.pi / 4 * variance)


def _sites(Y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Sites:
    """Match the slope of a label's log probability by the cavity's mean, and its curvature.

    The curvature is the matrix ``H = diag(p) - p pᵀ``, and ``tr(H²) / tr(H)`` stands for it.
    """
    log_p = log_softmax(mean / (shrinkage := _shrinkage(variance)), axis=1)
    squares = (p := np.exp(log_p)) * p
    second, third = squares.sum(axis=1), np.vecdot(squares, p)
    trace = np.maximum(1 - second, LEAST_PRECISION)
    curvature = np.maximum((second - 2 * third + second**2) / trace, LEAST_PRECISION)
    # A badly misclassified row has almost no curvature. A floor keeps its site from overshooting.
    own = np.vecdot(Y, log_p)
    curvature = np.maximum(curvature, -np.expm1(own) / (2 - own))
    total = shrinkage**2 / curvature[:, None]  # the cavity's variance and the site's
    targets = mean + (Y - p) / shrinkage * total
    rank = trace.sum() / curvature.sum() if len(Y) else 1.0
    return Sites(targets, (total - variance)[:, 0], own, rank)
