"""From a model's own estimates of the classes' probabilities to calibrated ones."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from phimap.gp.calibration.variances import held_out_share

# A regressed indicator is already a probability, but one that can stray past 0: start from it.
_START = np.eye(6)[0]
_WITH_TREES = np.array([0.5, 0, 0, 0, 0, 0, 0.5])
_LEAST_ERROR = 0.02


class Estimates(NamedTuple):
    """What a model itself says of q queries."""

    means: np.ndarray  # (q, classes)  probabilities, or regressed indicators
    variance: np.ndarray  # (q,)  of the function, as a share of its prior variance
    errors: np.ndarray  # (q, classes or 1)  squared and standardised, of the ten or so nearest rows
    by_trees: np.ndarray | None = None  # (q, classes)  the trees' log probabilities


@dataclass(frozen=True)
class Link:
    """A softmax of a few terms in each class's mean, its errors nearby, and the query's variance.

    If there are trees, their log probability is one more term. Where the function is less certain
    than at the held-out rows, all fades to the means, which far away are the classes' frequencies.
    """

    coefficients: np.ndarray
    noise: float
    typical: float = 1.0  # the held-out rows' median variance, with noise
    high: float = 1.0  # and their 99th percentile variance of the function
    least: float = 0.02  # below this, an estimate's logarithm means nothing
    precision: float = 1.0  # of the coefficients' prior

    @classmethod
    def near_identity(cls, with_trees: bool) -> "Link":
        """Give the link for true probabilities, which only clear evidence moves."""
        return cls(_WITH_TREES if with_trees else _START, 1.0, least=1e-12, precision=3.0)

    @classmethod
    def untrained(cls, noise: float, with_trees: bool) -> "Link":
        """Give the link that only clips and normalises the means."""
        return cls(_WITH_TREES if with_trees else _START, noise + 1e-12)

    def fitted(self, estimates: Estimates, labels: np.ndarray, weights: np.ndarray) -> "Link":
        """Give the link of least log loss on held-out rows."""
        middle, high = np.percentile(estimates.variance, [50, 99])
        link = replace(self, typical=middle + self.noise, high=high)
        terms, weights = link._terms(estimates), weights / weights.mean()
        truth = 1.0 * (labels[:, None] == np.arange(terms.shape[1]))

        def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            log_p = log_softmax(terms @ coefficients, axis=1)
            pull = coefficients - self.coefficients
            loss = -weights @ np.vecdot(truth, log_p) + self.precision * pull @ pull
            slope = np.tensordot(weights[:, None] * (np.exp(log_p) - truth), terms, 2)
            return loss, slope + 2 * self.precision * pull

        best = minimize(
            objective, self.coefficients, jac=True, method="BFGS", options={"gtol": 1e-8}
        )
        return replace(link, coefficients=best.x)

    def __call__(self, estimates: Estimates, trust: float = 1.0) -> np.ndarray:
        """Give the classes' probabilities. As `trust` falls, the GP speaks for the trees too."""
        terms = self._terms(estimates)
        if estimates.by_trees is not None:
            terms[..., -1] += (1 - trust) * (terms[..., 0] - terms[..., -1])
        fitted = softmax(terms @ self.coefficients, axis=1)
        if estimates.by_trees is not None:
            # The link saw only one fold's trees for each row, and so underrates the average of all
            # folds. Mix that average in directly too, by the trees' share of the link's weight.
            of_gp, of_trees = abs(self.coefficients[0]), max(self.coefficients[-1], 0)
            fitted += trust * of_trees / (of_gp + of_trees) * (np.exp(estimates.by_trees) - fitted)
        plain = np.maximum(estimates.means, 1e-6)
        share = held_out_share(estimates.variance, self.high)
        return share * fitted + (1 - share) * plain / plain.sum(axis=1, keepdims=True)

    def _terms(self, estimates: Estimates) -> np.ndarray:
        means, variance, errors, by_trees = estimates
        nearby = np.broadcast_to(np.log(errors + _LEAST_ERROR), means.shape)
        level = np.log((np.minimum(variance, self.high) + self.noise) / self.typical)
        clipped = np.log(np.maximum(means, self.least))
        plain = clipped, means, means * np.abs(means), means * level[:, None]
        trees = [] if by_trees is None else [by_trees]
        return np.stack([*plain, nearby, means * nearby, *trees], axis=2)
