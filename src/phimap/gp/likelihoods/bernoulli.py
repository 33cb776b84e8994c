"""Two classes, whose log odds are the function."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_ndtr, logit

from phimap.gp.likelihoods.base import Latent, Likelihood, Sites
from phimap.gp.likelihoods.quadrature import NODES, logistic_sites, probability_above
from phimap.gp.rows import Rows

_LOGISTIC_QUANTILES, _LOGISTIC_VARIANCE = log_ndtr(NODES) - log_ndtr(-NODES), np.pi**2 / 3


def unit_weight(rows: Rows) -> float:
    """Give the weight of one label among merged rows. No noise is learned that would absorb it.

    Where most rows have a twin with another label, the weights are tallies.
    """
    n_twins = 2 * (rows.X[1:] == rows.X[:-1]).all(axis=1).sum()
    light = float(np.quantile(rows.weights, 0.1, method="lower"))
    return min(light, 1.0) if n_twins > len(rows) / 2 else light


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Y is the second class's indicator. `phimap.gp.likelihoods.base` describes each method."""

    unit: float = 1.0  # the weight that counts as one label

    name, first_noise = "bernoulli", 0.0

    def suited(self, rows: Rows) -> "Bernoulli":
        return Bernoulli(unit_weight(rows))

    def is_normal(self, rows: Rows) -> bool:
        return False

    def working(self, rows: Rows) -> np.ndarray:
        """Give the targets of a Newton step from the classes' frequencies."""
        Y, weights = rows.Y, rows.weights
        mean, least = np.average(Y, weights=weights[:, None]), weights.min() / weights.sum() / 2
        p = np.clip(mean, least, 1 - least)
        return logit(p) + (Y - mean) / (p * (1 - p))

    def scale(self, own: np.ndarray) -> np.ndarray:
        return np.full(1, 2.0)

    def prior_mean(self, mean: np.ndarray, variance: float) -> np.ndarray:
        """Far from all rows the probabilities are the frequencies."""

        def excess(at: float) -> float:
            return self.probability(Latent(*np.array([[at], [variance], [0]])))[0] - expit(mean[0])

        reach = (1 + abs(mean[0])) * (2 + np.sqrt(variance))
        return np.array([brentq(excess, -reach, reach)])

    def sites(self, rows: Rows, cavity: Latent) -> Sites:
        w = rows.weights[:, None] / self.unit
        return logistic_sites(w * rows.Y, w * (1 - rows.Y), cavity)

    def probability(self, latent: Latent) -> np.ndarray:
        """Give the second class's probability."""
        return probability_above(latent, expit, _LOGISTIC_QUANTILES, _LOGISTIC_VARIANCE)
