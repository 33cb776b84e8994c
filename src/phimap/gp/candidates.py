"""A model under trial: its input map, its kind of kernel, and a vector of log parameters."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phimap.gp.input_map import InputMap
from phimap.kernels.objects import ObjectKernel, effective_scales, is_object
from phimap.kernels.stationary import Stationary

_NEIGHBOURHOOD = 32
NOISE_BOUNDS = np.log([1e-11, 1e6])
WEIGHT_BOUNDS = np.log([1e-8, 1e8])
STRETCH_BOUNDS = np.log([1e-5, 1e7])


@dataclass(frozen=True)
class Candidate:
    """The parameters are the log noise, then the kernel's.

    For a named kernel those are, for each term, its log weight and its log inverse length scales.
    For a kernel object they are its ``theta``.
    """

    inputs: InputMap
    kernel: Any  # a name, or a scikit-learn kernel
    theta: np.ndarray  # (p,)
    bounds: np.ndarray  # (p, 2)
    # Parameters with one number move together, and those with -1 stay.
    ties: np.ndarray  # (p,)
    unit: float  # the variance, in the targets' own units, that counts as 1 here

    @property
    def noise(self) -> float:
        """The noise variance."""
        return np.exp(self.theta[0])

    @property
    def terms(self) -> np.ndarray:
        """A named kernel's parameters, with a row for each term."""
        return self.theta[1:].reshape(-1, 1 + self.inputs.width)

    @property
    def n_free(self) -> int:
        """The number of values that are tuned."""
        return len(np.unique(self.ties[self.ties >= 0]))

    @property
    def shares_scales(self) -> bool:
        """Whether a named kernel's first two columns have one tuned length scale."""
        named = not is_object(self.kernel) and len(self.inputs.scaling.scale) > 1
        return bool(named and self.ties[2] == self.ties[3] >= 0)

    def covariance(self) -> Stationary | ObjectKernel:
        """Give the kernel on the input map's columns."""
        if is_object(self.kernel):
            tuned = (
                self.kernel.clone_with_theta(self.theta[1:]) if self.kernel.n_dims else self.kernel
            )
            return ObjectKernel(tuned, self.inputs.scaling.scale, self.unit)
        terms = np.exp(self.terms)
        return Stationary(self.kernel, terms[:, 0].copy(), terms[:, 1:].copy())

    def metric(self, X: np.ndarray) -> np.ndarray:
        """Give the stretch of each column under which distance tells how far the kernel falls."""
        kernel = self.covariance()
        if isinstance(kernel, ObjectKernel):
            return kernel.scale / effective_scales(kernel.kernel, X)
        if len(kernel.weights) == 1:
            return kernel.stretch[0]
        # Terms saturate, so compare the columns where it matters: at a neighbourhood's edge.
        thin = -(-len(X) // 8192)
        u = self.inputs(X[::thin])
        rank = min(max(_NEIGHBOURHOOD // thin, 1), len(u) - 1)
        edge = -np.partition(-kernel(u[:: -(-len(u) // 64)], u), rank)[:, rank].mean()
        return kernel.matching_stretch(edge)

    def appended(self, values: Any, bounds: np.ndarray) -> "Candidate":
        """Give a copy with more parameters, each free on its own."""
        values = np.clip(np.atleast_1d(values), *bounds)
        return replace(
            self,
            theta=np.r_[self.theta, values],
            bounds=np.vstack([self.bounds, np.tile(bounds, (len(values), 1))]),
            ties=np.r_[self.ties, self.ties.max() + 1 + np.arange(len(values))],
        )

    def with_noise(self, noise: float) -> "Candidate":
        """Give a copy with this noise variance, unless the user has fixed it."""
        if self.ties[0] < 0:
            return self
        return replace(self, theta=np.r_[np.clip(np.log(noise), *self.bounds[0]), self.theta[1:]])

    def shortened(self, times: float) -> "Candidate":
        """Give a copy whose only term has length scales so many times shorter."""
        stretch = np.clip(self.theta[2:] + np.log(times), *STRETCH_BOUNDS)
        return replace(self, theta=np.r_[self.theta[:2], stretch])

    def without(self, columns: np.ndarray) -> "Candidate":
        """Give a copy whose only term ignores some columns for good."""
        theta, ties = self.theta.copy(), self.ties.copy()
        theta[2 + columns], ties[2 + columns] = STRETCH_BOUNDS[0], -1
        return replace(self, theta=theta, ties=ties)

    def with_own_scales(self) -> "Candidate":
        """Let the length scales of the only term move separately."""
        ties = np.concatenate([self.ties[:2], 2 + np.arange(self.inputs.width)])
        return replace(self, ties=ties)

    def with_more_columns(self, inputs: InputMap, stretch: np.ndarray) -> "Candidate":
        """Switch the only term to an input map with more columns, at these inverse scales."""
        return replace(self.appended(np.log(stretch), STRETCH_BOUNDS), inputs=inputs)

    def with_second_term(self, weight: float, times: float) -> "Candidate":
        """Add a term whose length scales are so many times shorter, and tied as the first's are."""
        added = self.appended(np.log(weight), WEIGHT_BOUNDS)
        added = added.appended(self.shortened(times).theta[2:], STRETCH_BOUNDS)
        ties = np.where(self.ties[2:] < 0, -1, self.ties[2:] + added.ties.max())
        return replace(added, ties=np.r_[added.ties[: -len(ties)], ties])
