"""Features from landmarks: ``φ(x) = L⁻¹ k(landmarks, x)``."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from phimap.compute.arguments import check_count, generator
from phimap.compute.backend import NUMPY, Array, backend_of
from phimap.compute.engine import DEFAULT_MEMORY, Engine
from phimap.compute.threads import blas_settings
from phimap.features.base import Basis, KernelFeatures
from phimap.features.landmarks import choose_landmarks
from phimap.kernels.base import Kernel

# Landmarks are chosen among this many rows for each one wanted, so the cost is free of n.
_CANDIDATES_EACH, _FEWEST_CANDIDATES = 5, 4000


@dataclass(frozen=True)
class LandmarkBasis:
    """The Nyström map. It computes in the precision of its own arrays."""

    kernel: Kernel
    landmarks: np.ndarray  # (m, d)  scaled rows
    lower: np.ndarray  # (m, m)  L, the Cholesky factor of their kernel matrix

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.landmarks)

    def __call__(self, z: Array) -> Array:
        """Give the rows' features."""
        backend = backend_of(z)
        landmarks = backend.constant(self.landmarks)
        if z.dtype != landmarks.dtype:
            z = backend.xp.astype(backend.xp.clip(z, -1e15, 1e15), landmarks.dtype)
        return backend.multiply_rows(backend.constant(self._inverse), self.kernel(z, landmarks))

    @cached_property
    def _inverse(self) -> np.ndarray:
        # On some processors BLAS multiplies by a triangle several times as fast as it solves.
        return NUMPY.invert_lower(self.lower.astype(np.float64)).astype(self.lower.dtype)

    @cached_property
    def in_float32(self) -> "LandmarkBasis":
        """A float32 copy if its features keep about four decimals, or else this basis."""
        magnified = np.linalg.norm(self._inverse, axis=1).max()
        if magnified > 80 or np.abs(self.landmarks).max() > 300:
            return self
        return LandmarkBasis(self.kernel, np.float32(self.landmarks), np.float32(self.lower))  # type: ignore[arg-type]


@dataclass(eq=False, repr=False)
class NystroemFeatures(KernelFeatures):
    """Kernel features built on landmarks, chosen among the training rows.

    Rows are drawn where the landmarks so far explain the least (randomly pivoted Cholesky), and
    those that explain the most of other rows are kept. That leaves a smaller error than uniform
    draws.

    Parameters
    ----------
    kernel : {"rbf", "matern12", "matern32", "matern52"} or scikit-learn kernel, default="rbf"
        The kernel that the features' inner products approximate.
    length_scale : float or array-like of shape (n_columns,), default=1.0
        In the data's own units.
    n_components : int, default=1000
        The most features. There are fewer if the rows or their rank run out.
    random_state : int, numpy generator or None, default=None
        Seeds the choice of landmarks.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute.
    n_jobs : int or None, default=None
        Threads; None is all cores.
    memory : int or str, default="auto"
        The budget for temporary arrays, such as "2GB"; "auto" is 512 MB.
    verbose : bool, default=False
        Show progress on standard error.

    Attributes
    ----------
    landmarks_ : ndarray of shape (n_features, n_columns)
        The chosen rows, in the data's units and in the order of the features.
    """

    _basis: LandmarkBasis = field(init=False)

    kernel: Any = "rbf"
    _: KW_ONLY
    length_scale: Any = 1.0
    n_components: int = 1000
    random_state: Any = None
    device: str = "cpu"
    n_jobs: int | None = None
    memory: int | str = DEFAULT_MEMORY
    verbose: bool = False

    def _make_basis(
        self, X: np.ndarray, inputs: Callable, kernel: Kernel, engine: Engine, **stop: Any
    ) -> Basis:
        check_count("n_components", self.n_components)
        rng = generator(self.random_state)
        n_candidates = max(_CANDIDATES_EACH * self.n_components, _FEWEST_CANDIDATES)
        if len(X) > n_candidates:
            X = X[rng.choice(len(X), n_candidates, replace=False)]
        z = inputs(X)
        with blas_settings():
            chosen, lower = choose_landmarks(kernel, z, self.n_components, rng, engine, **stop)
        if not len(chosen):
            raise ValueError(f"kernel={self.kernel} is zero on every row. Choose another kernel.")
        self.landmarks_ = X[chosen]
        return LandmarkBasis(kernel, z[chosen], lower)

    def _basis_for(self, dtype: np.dtype) -> Basis:
        return self._basis.in_float32 if dtype == np.float32 else self._basis
