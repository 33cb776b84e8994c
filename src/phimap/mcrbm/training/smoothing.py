"""Noise for few rows, so that training sees a kernel estimate of their density.

A whitened row v becomes ``√(1 - s²) v + s ρ ε``, with normal ε. That keeps the mean and the
covariance, and with s = 1 it is the rows' Gaussian: so leave-one-out likelihood, which picks s,
leaves the model no more than the rows can show.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

_MOST_LEFT_OUT, _MOST_KERNELS = 200, 3000
_NOISES = np.array([0.05, 0.1, 0.15, 0.22, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]) ** 2
_PROPORTIONS = (0.0, 0.7, 0.99)


class Smoothing(NamedTuple):
    """How rows are blurred."""

    noise: float  # s²
    proportion: float  # the share of ρ² that follows the row's mean square, for heavy tails
    widening: float  # of ρ², since new rows spread more than those that set the whitening

    @classmethod
    def of(cls, rows: np.ndarray, rng: np.random.Generator) -> "Smoothing | None":
        """Choose for whitened rows, or give None if they are many."""
        n, D = rows.shape
        enough = 100 * (D + 3)  # the noise fades out from a fifth as many rows
        if n >= enough:
            return None
        # A copy that stayed in would vouch for the row that is left out.
        rows = rng.permutation(np.unique(rows, axis=0))[:_MOST_KERNELS].astype(float)
        products, squares = rows[:_MOST_LEFT_OUT] @ rows.T, (rows * rows).sum(axis=1)
        choices = [
            cls(noise, proportion, 1.0)
            for noise, proportion in product(_NOISES[::-1].tolist(), _PROPORTIONS)
        ]
        scores = np.array([choice._left_out(products, squares, D) for choice in choices])
        # The widest kernel that is within a standard error of the best.
        losses = scores[scores.mean(axis=1).argmax()] - scores
        close = losses.mean(axis=1) <= losses.std(axis=1) / np.sqrt(scores.shape[1])
        noise, proportion, _ = choices[close.argmax()]
        need = min((enough / n - 1) / 4, 1)
        widening = min((n + 1) / max(n - D - 2, 1), 4)
        return cls(need * noise / (need * noise + (1 - noise)), proportion, widening)

    def _variances(self, mean_squares: np.ndarray) -> np.ndarray:
        return self.noise * self.widening * (1 + self.proportion * (mean_squares - 1))

    def _left_out(self, products: np.ndarray, squares: np.ndarray, D: int) -> np.ndarray:
        """Give the first rows' log densities under the others' kernels, to a constant."""
        kept, variances = 1 - self.noise, self._variances(squares / D)
        distances = squares[: len(products), None] - 2 * kept**0.5 * products + kept * squares
        logs = -0.5 * (distances / variances + D * np.log(variances))
        np.fill_diagonal(logs, -np.inf)
        return logsumexp(logs, axis=1)

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Give blurred float32 rows."""
        deviations = np.sqrt(self._variances((rows * rows).mean(axis=1, keepdims=True)))
        return (1 - self.noise) ** 0.5 * rows + deviations * rng.standard_normal(rows.shape, "f4")
