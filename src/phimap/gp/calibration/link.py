"""From a model's own estimates of the classes' probabilities to calibrated ones."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from phimap.gp.calibration.variances import held_out_share

# A regressed indicator is already a probability, but one that can stray past 0: start from it.
_START = np.eye(6)[0]
_LEAST_ERROR = 0.02


class Estimates(NamedTuple):
    """What a model itself says of q queries."""

    means: np.ndarray  # (q, classes)  probabilities, or regressed indicators
    variance: np.ndarray  # (q,)  of the function, as a share of its prior variance
    errors: np.ndarray  # (q, classes or 1)  squared and standardised, of the ten or so nearest rows


@dataclass(frozen=True)
class Link:
    """A softmax of a few terms in each class's mean, its errors nearby, and the query's variance.

    Where the function is less certain than at the held-out rows it fades to the means themselves,
    which far away are the classes' frequencies.
    """

    coefficients: np.ndarray
    noise: float
    typical: float = 1.0  # the held-out rows' median variance, with noise
    high: float = 1.0  # and their 99th percentile variance of the function
    least: float = 0.02  # below this, an estimate's logarithm means nothing
    precision: float = 0.3  # of the coefficients' prior

    @classmethod
    def near_identity(cls) -> "Link":
        """Give the link for true probabilities, which only clear evidence moves."""
        return cls(_START, 1.0, least=1e-12, precision=5.0)

    @classmethod
    def untrained(cls, noise: float) -> "Link":
        """Give the link that only clips and normalises the means."""
        return cls(_START, noise + 1e-12)

    def fitted(self, estimates: Estimates, labels: np.ndarray, weights: np.ndarray) -> "Link":
        """Give the link of least log loss on held-out rows."""
        middle, high = np.percentile(estimates.variance, [50, 99])
        link = replace(self, typical=middle + self.noise, high=high)
        terms, weights = link._terms(estimates), weights / weights.mean()
        truth = np.eye(terms.shape[1])[labels]

        def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            log_p, pull = log_softmax(terms @ coefficients, axis=1), coefficients - _START
            loss = -weights @ np.vecdot(truth, log_p) + self.precision * pull @ pull
            slope = np.tensordot(weights[:, None] * (np.exp(log_p) - truth), terms, 2)
            return loss, slope + 2 * self.precision * pull

        best = minimize(objective, _START, jac=True, method="BFGS", options={"gtol": 1e-8})
        return replace(link, coefficients=best.x)

    def __call__(self, estimates: Estimates) -> np.ndarray:
        """Give the classes' probabilities."""
        fitted = softmax(self._terms(estimates) @ self.coefficients, axis=1)
        plain = np.maximum(estimates.means, 1e-6)
        share = held_out_share(estimates.variance, self.high)
        return share * fitted + (1 - share) * plain / plain.sum(axis=1, keepdims=True)

    def _terms(self, estimates: Estimates) -> np.ndarray:
        means, variance, errors = estimates
        nearby = np.broadcast_to(np.log(errors + _LEAST_ERROR), means.shape)
        level = np.log((np.minimum(variance, self.high) + self.noise) / self.typical)
        clipped = np.log(np.maximum(means, self.least))
        plain = clipped, means, means * np.abs(means), means * level[:, None]
        return np.stack([*plain, nearby, means * nearby], axis=2)
