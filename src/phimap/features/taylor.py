"""The RBF kernel's true φ, cut off at a total degree."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from math import comb
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaln

from phimap.compute.arguments import check_count
from phimap.compute.backend import Array, backend_of
from phimap.compute.engine import DEFAULT_MEMORY, Engine
from phimap.features.base import Basis, KernelFeatures
from phimap.kernels.base import Kernel, per_column

MAX_FEATURES = 100_000
MAX_COLUMNS = 1_000


def multi_indices(n_columns: int, degree: int) -> np.ndarray:
    """List the exponents of every monomial up to a total degree, the lowest degree first."""
    levels = [np.zeros((1, n_columns), np.int64)]
    last = np.zeros(1, np.int64)
    for _ in range(degree):
        # Raising only the last raised column, or a later one, makes each monomial once.
        parents, last = np.nonzero(last[:, None] <= np.arange(n_columns))
        level = levels[-1][parents]
        level[np.arange(len(level)), last] += 1
        levels.append(level)
    return np.vstack(levels)


def largest_degree(n_columns: int, n_features: int) -> int:
    """Give the highest degree that makes no more than a number of features."""
    degree = 0
    while comb(n_columns + degree + 1, n_columns) <= n_features:
        degree += 1
    return degree


@dataclass(frozen=True)
class TaylorBasis:
    """``φₙ(z) = exp(-|u|²/2) Πⱼ uⱼ^nⱼ / √nⱼ!`` with ``u = z - center``, for each multi-index n."""

    kernel: Kernel
    center: np.ndarray  # (d,)  scaled
    powers: np.ndarray  # (m, d)  as floats
    log_norms: np.ndarray  # (m,)  Σⱼ log √nⱼ!

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.powers)

    def __call__(self, z: Array) -> Array:
        """Give the rows' features, by logarithms so that no degree overflows."""
        backend = backend_of(z)
        xp, powers = backend.xp, backend.constant(self.powers)
        u = z - backend.constant(self.center)
        # At 0 a finite stand-in for the logarithm gives 0⁰ = 1, and 0 for every other power.
        logs = xp.where(u == 0, -1e4, xp.log(xp.abs(xp.where(u == 0, 1.0, u)))) @ powers.T
        logs -= xp.vecdot(u, u)[:, None] / 2 + backend.constant(self.log_norms)
        n_negative = xp.astype(u < 0, u.dtype) @ powers.T
        return (1 - 2 * (n_negative % 2)) * xp.exp(logs)


@dataclass(eq=False, repr=False)
class TaylorFeatures(KernelFeatures):
    """The RBF kernel's own infinite feature map, up to a total degree.

    In one column ``φₙ(x) = exp(-z²/2) zⁿ / √n!`` with ``z = (x - center) / length_scale``; in d
    columns there is a product of these for each multi-index, ``C(d + degree, d)`` in all. They
    are good within about ``√degree`` length scales of the centre. The limits are 100,000 features
    and 1,000 columns.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_columns,), default=1.0
        In the data's own units.
    degree : int, default=8
        The highest total degree.
    center : "mean", float or array-like of shape (n_columns,), default="mean"
        The point of expansion, in the data's own units.
    device, n_jobs, memory, verbose
        As for `NystroemFeatures`.

    Attributes
    ----------
    powers_ : ndarray of shape (n_features, n_columns)
        Each feature's exponent of each column, the lowest total degree first.
    """

    kernel = "rbf"
    _basis: TaylorBasis = field(init=False)

    length_scale: Any = 1.0
    _: KW_ONLY
    degree: int = 8
    center: Any = "mean"
    device: str = "cpu"
    n_jobs: int | None = None
    memory: int | str = DEFAULT_MEMORY
    verbose: bool = False

    def _make_basis(self, X: np.ndarray, inputs: Callable, kernel: Kernel, engine: Engine) -> Basis:
        check_count("degree", self.degree, least=0)
        d = X.shape[1]
        if d > MAX_COLUMNS or self.degree > largest_degree(d, MAX_FEATURES):
            raise ValueError(
                f"degree={self.degree} on {d:,} columns is past the limit of {MAX_FEATURES:,} "
                f"features and {MAX_COLUMNS:,} columns. Lower the degree, or use NystroemFeatures."
            )
        if isinstance(self.center, str) and self.center == "mean":
            center = X.mean(axis=0)
        else:
            center = per_column("center", self.center, d, positive=False)
        self.powers_ = multi_indices(d, self.degree)
        log_norms = gammaln(self.powers_ + 1).sum(axis=1) / 2
        return TaylorBasis(kernel, inputs(center[None])[0], self.powers_.astype(float), log_norms)

    def _residual(self, z: Array) -> Array:
        # The Poisson tail keeps its digits where 1 - |φ|² would be rounding error.
        backend = backend_of(z)
        u = backend.to_numpy(z) - self._basis.center
        return backend.asarray(gammainc(self._basis.powers[-1].sum() + 1, np.vecdot(u, u)))
