"""The loss of a block of rows, which is minus its log marginal likelihood, and its gradient."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from phimap.compute.backend import diagonal
from phimap.compute.engine import Engine
from phimap.gp.questions.base import Question
from phimap.gp.tuning.covariance import Covariance
from phimap.gp.tuning.marginal import solve, student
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
    power: float = 1.0  # to which the loop raises the likelihood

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
        count = t if rows.cavities is None else seen.rank
        dtype = f"f{K.itemsize}"
        # The gradient by the covariance is count · W / 2, with W = C⁻¹ - α αᵀ for one target.
        if np.isinf(self.question.degrees) or rows.cavities is not None:
            # The covariance carries the targets' common size, and these are their ratios to it.
            multiples = fits / np.exp(np.log(fits).mean()) if self.own_amplitudes else np.ones(t)
            misfit, by_targets = n * np.sum(fits / multiples) / 2, alpha
            scaled = backend.asarray((alpha / np.sqrt(count * multiples)).astype(dtype))
            W = backend.subtract_outer(solved.inverse, scaled)
        else:
            misfit, W, by_targets = student(solved, seen.targets, self.question.degrees)
        by_features = backend.to_numpy(W @ backend.asarray(psi.astype(dtype)))
        found = {name: count * each for name, each in pull_back(W, by_features).items()}
        by_noise = count * backend.to_numpy(diagonal(W))
        gradient = self.layout.joined(found | targets.gradient(x, rows, seen, by_targets, by_noise))
        loss = count * solved.log_det / 2 + misfit
        errors = solved.alpha / solved.precisions[:, None]
        return Score(loss, gradient, fits, errors, 1 / solved.precisions, rows.cavities)

    def remember(self, which: np.ndarray, score: Score) -> None:
        """Keep a block's cavities."""
        if score.cavities is not None:
            np.asarray(self.targets.rows.cavities)[which] = score.cavities
