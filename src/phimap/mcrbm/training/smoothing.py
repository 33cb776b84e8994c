"""Noise for few rows, so that training sees a kernel estimate of their density.

A whitened row v becomes ``√(1 - s²) v + s ρ ε``, with normal ε. That keeps the mean and the
covariance, and with s = 1 it is the rows' Gaussian: so leave-one-out likelihood, which picks s,
leaves the model no more than the rows can show. Clusters often differ in a few directions only,
so s may be smaller in the directions in which neighbours lie closest.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

_MOST_LEFT_OUT, _MOST_KERNELS = 200, 3000
_NOISES = np.array([0.05, 0.1, 0.15, 0.22, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]) ** 2
_PROPORTIONS = (0.0, 0.7, 0.99)


class Smoothing(NamedTuple):
    """How rows are blurred."""

    axes: np.ndarray  # (D, D)  orthogonal directions, as columns
    noise: np.ndarray  # (D,)  s² along each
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
        shape, axes = _local_shape(rows)
        choices = [
            cls(axes, np.minimum(noise * shape**power, 1), proportion, 1.0)
            for noise, power, proportion in product(_NOISES, (0, 1), _PROPORTIONS)
        ]
        choices.sort(key=lambda choice: -np.log(choice.noise).sum())
        scores = np.array([choice._left_out(rows @ axes) for choice in choices])
        # The widest kernel that is within a standard error of the best.
        losses = scores[scores.mean(axis=1).argmax()] - scores
        close = losses.mean(axis=1) <= losses.std(axis=1) / np.sqrt(scores.shape[1])
        _, noise, proportion, _ = choices[close.argmax()]
        need = min((enough / n - 1) / 4, 1)
        widening = min((n + 1) / max(n - D - 2, 1), 4)
        return cls(axes, need * noise / (need * noise + (1 - noise)), proportion, widening)

    def _sizes(self, rows: np.ndarray) -> np.ndarray:
        """Give each row's ρ²."""
        return self.widening * (1 + self.proportion * ((rows * rows).mean(axis=1) - 1))

    def _left_out(self, rows: np.ndarray) -> np.ndarray:
        """Give the first rows' log densities under the others' kernels, to a constant."""
        scaled, sizes = rows / np.sqrt(self.noise), self._sizes(rows)
        distances = cdist(scaled[:_MOST_LEFT_OUT], scaled * np.sqrt(1 - self.noise), "sqeuclidean")
        logs = -0.5 * (distances / sizes + rows.shape[1] * np.log(sizes) + np.log(self.noise).sum())
        np.fill_diagonal(logs, -np.inf)
        return logsumexp(logs, axis=1)

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Give blurred float32 rows."""
        noise = np.sqrt(np.outer(self._sizes(rows), self.noise)) * rng.standard_normal(rows.shape)
        return ((rows @ self.axes * np.sqrt(1 - self.noise) + noise) @ self.axes.T).astype("f4")


def _local_shape(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the variances of the gaps between neighbours, over the least, and their directions."""
    (n, D), scaled = rows.shape, rows
    for _ in range(3):  # each round finds the neighbours by the last one's shape
        nearest = np.argsort(cdist(scaled[:_MOST_LEFT_OUT], scaled), axis=1)[:, 1 : n // 5 + 2]
        gaps = (rows[nearest[:, :20]] - rows[:_MOST_LEFT_OUT, None]).reshape(-1, D)
        variances, axes = np.linalg.eigh(gaps.T @ gaps / max(len(gaps), 1) + 1e-3 * np.eye(D))
        scaled = rows @ axes / np.sqrt(variances)
    return variances / variances[0], axes
