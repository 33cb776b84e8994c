"""Virtual samples: features from the eigenvectors of the training rows' kernel matrix."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from phimap.compute.arguments import check_count
from phimap.compute.backend import Array, backend_of
from phimap.compute.engine import DEFAULT_MEMORY, Engine
from phimap.features.base import Basis, KernelFeatures
from phimap.kernels.base import Kernel

MAX_ROWS = 10_000


@dataclass(frozen=True)
class EigenBasis:
    """``φ(z) = k(z, rows) U Λ^-½``, where ``U Λ Uᵀ`` is the rows' kernel matrix."""

    kernel: Kernel
    rows: np.ndarray  # (n, d)  scaled
    projection: np.ndarray  # (n, m)  U Λ^-½

    @property
    def size(self) -> int:
        """The number of features."""
        return self.projection.shape[1]

    def __call__(self, z: Array) -> Array:
        """Give the rows' features."""
        backend = backend_of(z)
        # A few features can rest on many rows: go in pieces no larger than the result.
        step = max(self.size, 64)
        pieces = (slice(start, start + step) for start in range(0, len(self.rows), step))
        rows, projection = backend.constant(self.rows), backend.constant(self.projection)
        return sum(self.kernel(z, rows[piece]) @ projection[piece] for piece in pieces)


@dataclass(eq=False, repr=False)
class EigenFeatures(KernelFeatures):
    """Kernel features whose inner products on the training rows are the kernel: ``F Fᵀ = K``.

    With ``K = U Λ Uᵀ``, the training rows' features are the rows of ``F = U Λ^½``. This is the
    best φ of its size on those rows, at a cost cubic in their number, which is limited to 10,000.

    Parameters
    ----------
    kernel : {"rbf", "matern12", "matern32", "matern52"} or scikit-learn kernel, default="rbf"
        The kernel that the features' inner products reproduce.
    length_scale : float or array-like of shape (n_columns,), default=1.0
        In the data's own units.
    n_components : int or None, default=None
        The most features. None keeps every eigenvalue above rounding level.
    device, n_jobs, memory, verbose
        As for `NystroemFeatures`.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_features,)
        The kept eigenvalues of K, the largest first.
    """

    kernel: Any = "rbf"
    _: KW_ONLY
    length_scale: Any = 1.0
    n_components: int | None = None
    device: str = "cpu"
    n_jobs: int | None = None
    memory: int | str = DEFAULT_MEMORY
    verbose: bool = False

    def _make_basis(self, X: np.ndarray, inputs: Callable, kernel: Kernel, engine: Engine) -> Basis:
        check_count("n_components", self.n_components, also=[None])
        if len(X) > MAX_ROWS:
            raise ValueError(
                f"EigenFeatures decomposes the whole kernel matrix, and {len(X):,} rows are past "
                f"its limit of {MAX_ROWS:,}. Fit it on a sample, or use NystroemFeatures."
            )
        z = inputs(X)
        values, vectors = np.linalg.eigh(kernel(z))
        above_rounding = values > len(z) * np.finfo(float).eps * values[-1]
        kept = np.flatnonzero(above_rounding)[::-1][: self.n_components]
        values, vectors = values[kept], vectors[:, kept]
        # An eigenvector's sign is arbitrary: fix it by a sum that no symmetry makes zero.
        signs = np.where(np.sqrt(np.arange(1, len(z) + 1)) @ vectors < 0, -1, 1)
        self.eigenvalues_ = values
        return EigenBasis(kernel, z, np.ascontiguousarray(vectors * signs / np.sqrt(values)))
