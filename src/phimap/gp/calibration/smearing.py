"""A correction of the means under a logarithmic link, after Duan's smearing estimate (1983).

A logarithm hides a few huge targets, though they may hold most of the total. The correction leaves
quantiles and densities as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from phimap.gp.rows import Rows

_ROWS = 150
# By chance alone, a skewed sample's total can be this many times its expectation.
_BY_CHANCE = 1.4


@dataclass(frozen=True)
class Smearing:
    """A factor on each target's large means. Small ones add little to a total, and stay."""

    log_factor: np.ndarray  # (t,)
    large: np.ndarray  # (t,)  the mean from which it applies in full

    @classmethod
    def fit(cls, rows: Rows, predict: Callable[[Rows], np.ndarray]) -> "Smearing | None":
        """Bring the total of the training rows' means as near to their targets' as chance would."""
        # All of the largest targets count, and a sample stands for the others.
        order = np.argsort(-(rows.Y / (rows.weights @ rows.Y + 1e-300)).max(axis=1))
        largest, rest = np.split(order, [_ROWS])
        sampled = rest[:: len(rest) // _ROWS + 1]
        some = rows[np.r_[largest, sampled]]
        weights, means = some.weights.copy(), predict(some) + 1e-300
        weights[len(largest) :] *= len(rest) / max(len(sampled), 1)
        totals = weights @ some.Y
        weights = weights * (1 if some.exposure is None else some.exposure)
        own = weights @ means
        wanted = np.where(totals > 0, np.clip(own, totals / _BY_CHANCE, totals * _BY_CHANCE), own)
        if (wanted == own).all():
            return None
        large = weights @ (means * (means / own))

        def excess(log_factor: float, j: int) -> float:
            factors = cls(np.array(log_factor), large[j])(means[:, j])
            return np.log(weights @ (means[:, j] * factors) / wanted[j])

        solvable = [j for j in range(len(own)) if excess(-50, j) < 0 < excess(50, j)]
        log_factor = np.zeros(len(own))
        log_factor[solvable] = [brentq(excess, -50, 50, (j,)) for j in solvable]
        return cls(log_factor, large)

    def __call__(self, means: np.ndarray) -> np.ndarray:
        """Give the factors on some means, which are per unit of exposure."""
        return np.exp(self.log_factor * np.minimum(means / self.large, 1))
