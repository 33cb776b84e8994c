"""The loss of a block of rows, which is minus its log marginal likelihood, and its gradient."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.questions.base import Question
from phimap.gp.tuning.covariance import Covariance
from phimap.gp.tuning.marginal import solve
from phimap.gp.tuning.parameters import Layout
from phimap.gp.tuning.targets import Targets


class Score(NamedTuple):
    """What a block says of some parameters."""

    loss: float  # of the rows as normal ones, but for a constant
    gradient: np.ndarray
    fits: np.ndarray  # (t,)  each target's best multiple of the covariance
    errors: np.ndarray  # (n, t)  of each row's prediction from the others
    variances: np.ndarray  # (n,)  and those predictions' own
    cavities: np.ndarray | None  # of the block's rows, to start from when they come again


@dataclass(frozen=True)
class Objective:
    """The rows, the model of them, and the question that cuts them into blocks."""

    covariance: Covariance
    targets: Targets
    question: Question
    engine: Engine
    own_amplitudes: bool  # whether each target has its own multiple of the covariance

    @cached_property
    def layout(self) -> Layout:
        """The parameters' places in a vector."""
        return Layout(self.covariance.parameters | self.targets.parameters)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.targets.rows)

    def blocks(
        self, x: np.ndarray, count: int, size: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Draw blocks, in which near means what it means to the kernel at x."""
        if self.n_rows <= size:
            return [np.arange(self.n_rows)] * count
        z = self.covariance.family.coordinates(self.layout.split(x))
        return self.question.blocks(self.targets.rows, z, count, size, rng)

    def __call__(self, point: np.ndarray, which: np.ndarray, dtype: Any = float) -> Score | None:
        """Score a block, or give None if it does not factorise in this precision."""
        x, backend, targets = self.layout.split(point), self.engine.backend, self.targets
        K, psi, pull_back = self.covariance.block(x, which, backend, dtype)
        rows = targets.rows[which]
        seen = targets.observe(x, rows)
        if (solved := solve(K, psi, seen.noise, seen.targets)) is None:
            return None
        rows = targets.moved(rows, seen, solved)

        (n, t), alpha = solved.alpha.shape, solved.alpha
        fits = np.maximum(np.einsum("ij,ij->j", seen.targets, alpha) / n, 1e-30)
        # The covariance carries the targets' common size, and these are their ratios to it.
        multiples = fits / np.exp(np.log(fits).mean()) if self.own_amplitudes else np.ones(t)
        count = t if rows.cavities is None else seen.rank
        loss = (count * solved.log_det + n * np.sum(fits / multiples)) / 2
        # The gradient by the covariance is count · W / 2, with W = C⁻¹ - α αᵀ for one target.
        alpha = alpha / np.sqrt(count * multiples)
        W = backend.subtract_outer(solved.inverse, backend.asarray(alpha.astype(f"f{K.itemsize}")))
        by_features = backend.to_numpy(W @ backend.asarray(psi.astype(f"f{K.itemsize}")))
        found = {name: count * each for name, each in pull_back(W, by_features).items()}
        by_noise = count * (solved.precisions - np.vecdot(alpha, alpha))
        gradient = self.layout.joined(found | targets.gradient(x, rows, seen, solved, by_noise))
        errors = solved.alpha / solved.precisions[:, None]
        return Score(loss, gradient, fits, errors, 1 / solved.precisions, rows.cavities)

    def remember(self, which: np.ndarray, score: Score) -> None:
        """Keep a block's cavities."""
        if score.cavities is not None:
            np.asarray(self.targets.rows.cavities)[which] = score.cavities
