"""The one judge of all choices: how well a small real posterior predicts rows that it leaves out.

Tuning's blocks share only the parts, which makes parts look more useful than they are. The judge's
blocks also share landmarks, as the rows of a fitted model do.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phimap.gp.likelihoods.base import Latent
from phimap.gp.tuning.budget import Stage
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.samples import Problem, Sample

_LANDMARKS = 96
DOUBT = 2.0
"""A gain is beyond doubt if it passes its price by so many standard errors."""


class Losses(NamedTuple):
    """Each left-out row's loss in nats, in two ways."""

    by_density: np.ndarray  # minus its log density
    by_error: np.ndarray  # the same if all rows had one variance, so that only its error counts

    @property
    def total(self) -> np.ndarray:
        """Their mean. The density alone can be won by error bars, which calibration mends."""
        return (self.by_density + self.by_error) / 2


@dataclass(frozen=True)
class Judge:
    """Scores every candidate on the same rows, so that their losses can be compared in pairs."""

    sample: Sample
    landmarks: np.ndarray  # (m, d)

    @classmethod
    def of(cls, problem: Problem, candidate: Candidate, stage: Stage) -> "Judge":
        """Draw fresh blocks, in which near means what it means to a candidate."""
        sample = problem.sample(candidate, stage)
        n_landmarks = _LANDMARKS * (len(sample.members) > 1)
        return cls(sample, problem.rows.X[problem.rng.permutation(len(problem.rows))[:n_landmarks]])

    def on(self, problem: Problem) -> "Judge":
        """Give the judge of another problem of the same rows."""
        return replace(self, sample=replace(self.sample, problem=problem))

    def predictions(self, candidate: Candidate) -> Latent:
        """Predict each row from the others, in the scaled targets' units; NaN if that fails."""
        rows, score = self.sample.rows, self.sample.left_out(candidate, self.landmarks)
        mean, variance = score.left_out or (np.nan * rows.Y, np.nan * rows.weights)
        mean, variance = mean.reshape(rows.Y.shape), variance.reshape(-1, 1)
        multiple = np.ones(rows.Y.shape[1])
        if self.sample.problem.rescale:
            total = variance + candidate.noise / rows.weights[:, None]
            multiple = np.mean((rows.Y - mean) ** 2 / total, axis=0) + 1e-30
        return Latent(mean, multiple * variance, multiple * np.full_like(mean, candidate.noise))

    def losses(self, candidate: Candidate) -> Losses:
        """Give the losses of a candidate."""
        rows, latent = self.sample.rows, self.predictions(candidate)
        if real := self.sample.problem.non_normal:
            own = -real.log_density(self.sample.members.ravel(), latent, candidate.noise)
            return Losses(own, own)
        squares, total = (
            (rows.Y - latent.mean) ** 2,
            latent.variance + latent.noise / rows.weights[:, None],
        )
        return self.combined(-(squares / total + np.log(total)) / 2, squares)

    def combined(self, log_density: np.ndarray, squares: np.ndarray) -> Losses:
        """Give losses from the targets' log densities and squared errors, both (n, t)."""
        is_near, pooled = self.sample.is_near.ravel(), np.empty_like(squares)
        for kind in np.unique(is_near):  # far rows' larger errors must not drown the near rows'
            pooled[is_near == kind] = squares[is_near == kind].mean(axis=0) + 1e-300
        by_error = (squares / pooled + np.log(pooled)) / 2
        return Losses(-log_density.sum(axis=1), by_error.sum(axis=1))

    def gain(self, old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
        """Give how far the losses fall, and its standard error. A group counts as one row."""
        if not np.isfinite(gains := old - new).all():
            return np.inf if np.isfinite(new).all() else -np.inf, 1.0
        apart, group = gains - gains.mean(), self.sample.rows.group
        if group is not None:
            apart = np.bincount(np.unique(group, return_inverse=True)[1], apart)
        return gains.sum(), np.linalg.norm(apart) + 1e-9

    def margin(self, old: Losses, new: Losses, price: float = 0.0) -> float:
        """Give by how many standard errors the gain passes a price."""
        gain, error = self.gain(old.total, new.total)
        return (gain - price) / error

    def optimism(self, n_fitted: float) -> float:
        """Give what so many values gain by chance, having been fitted to the judge's rows too.

        It is Akaike's penalty with the correction for few rows (Hurvich and Tsai, 1989).
        """
        left = len(self.sample.problem.rows) - n_fitted - 1
        return n_fitted * self.sample.members.size / left if left > 0 else np.inf
