"""The latent function under each draw of the settings, for a search that asks again and again."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, cast

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.gp.decisions.stored import members
from phimap.gp.model import Model, Summary
from phimap.gp.posteriors.base import Observed
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.gp.posteriors.weights import gather_evidence


class Outlook(Protocol):
    """A posterior for each draw of the settings, of one target."""

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Give the means and the variances: (2, draws, q)."""

    def given(self, rows: list[Observed]) -> "Outlook":
        """Condition each draw on its own new rows."""


def outlook_of(model: Model, engine: Engine) -> Outlook:
    """Give the outlook of a fitted model."""
    engine = replace(engine, verbose=False)
    if model.is_exact:
        return _Exact(cast(tuple[ExactPosterior, ...], members(model.fitted)), engine)
    # Without cells a new row is cheap to add, and what φ misses is worth exploring.
    correction = "full" if len(model.rows) else "variance"
    return _Approximate(replace(model, correction=correction).conditioned(engine), engine)


@dataclass(frozen=True)
class _Exact:
    """Exact posteriors on the same rows, as one stack: on few rows the time is in the calls."""

    posteriors: tuple[ExactPosterior, ...]
    engine: Engine

    @cached_property
    def _stacks(self) -> list[np.ndarray]:
        each = (
            (
                *map(NUMPY.invert_lower, (one.lower, one.weights.lower)),
                *(one.whitened, one.alpha, one.weights.mean, one.basis.parts.deviations[None]),
            )
            for one in self.posteriors
        )
        return [np.stack(arrays) for arrays in zip(*each, strict=True)]

    def __call__(self, z: np.ndarray) -> np.ndarray:
        inverse, of_weights, whitened, alpha, theta, deviations = self._stacks
        first, kernels = self.posteriors[0], [one.basis.kernel for one in self.posteriors]
        parts = replace(first.basis.parts, deviations=np.ones(first.basis.parts.size))
        out = np.empty((2, len(kernels), len(z)))

        def fill(part: slice) -> None:
            across = np.stack([kernel(z[part], first.rows.z) for kernel in kernels])
            psi, explained = parts(z[part]) * deviations, across @ inverse.mT
            root = (psi - explained @ whitened) @ of_weights.mT
            left = [kernel.diagonal(z[part]) for kernel in kernels] - np.vecdot(
                explained, explained
            )
            out[0, :, part] = (across @ alpha + psi @ theta)[:, :, 0]
            out[1, :, part] = np.maximum(left, 0) + np.vecdot(root, root)

        row_bytes = 32 * len(kernels) * (len(first.alpha) + parts.size)
        self.engine.each(fill, self.engine.slices(len(z), row_bytes, 512))
        return out

    def given(self, rows: list[Observed]) -> "_Exact":
        pairs = zip(self.posteriors, rows, strict=True)
        fits = (
            ExactPosterior.fit(one.basis, one.rows.join(new), self.engine) for one, new in pairs
        )
        return replace(self, posteriors=tuple(fits))


@dataclass(frozen=True)
class _Approximate:
    """A model past the exact path. New rows correct what φ misses, even if it kept no others."""

    model: Model
    engine: Engine

    def __call__(self, z: np.ndarray) -> np.ndarray:
        moments = self.model.fitted.moments(z, self.engine)
        return np.array([moments.mean.T, moments.variance[None]])

    def given(self, rows: list[Observed]) -> "_Approximate":
        model, (new,) = replace(self.model, correction="full"), rows
        evidence = gather_evidence(model.phi, new, self.engine, corrected=True)
        return replace(self, model=model.plus(Summary(evidence, 0, new), self.engine))
