"""scikit-learn kernel objects behind phimap's kernel interface. They run on the CPU."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

from phimap.compute.arguments import check_choice
from phimap.kernels.base import spread


def is_object(kernel: Any) -> bool:
    """Say whether a ``kernel`` argument is a scikit-learn kernel."""
    return isinstance(kernel, kernels.Kernel)


def check_kernel(kernel: Any, names: list[str]) -> None:
    """Refuse a ``kernel`` argument that is neither one of the names nor a kernel object."""
    if not is_object(kernel):
        check_choice("kernel", kernel, names)


def split_noise(kernel: Any) -> tuple[Any, list[Any]]:
    """Take a kernel apart into the function's covariance and its top-level white terms."""
    terms = _terms(kernel)
    white = [term for term in terms if isinstance(term, kernels.WhiteKernel)]
    rest = [term for term in terms if not isinstance(term, kernels.WhiteKernel)]
    nested = (part for term in rest for part in term.get_params().values())
    if not rest or len(white) > 1 or any(isinstance(p, kernels.WhiteKernel) for p in nested):
        raise ValueError(
            f"kernel={kernel} must have the form 'covariance' or 'covariance + WhiteKernel()'. "
            "Write the noise as one WhiteKernel, added at the top level to some other kernel."
        )
    return reduce(add, rest), white


def _terms(kernel: Any) -> list[Any]:
    return _terms(kernel.k1) + _terms(kernel.k2) if isinstance(kernel, kernels.Sum) else [kernel]


def effective_scales(kernel: Any, X: np.ndarray) -> np.ndarray:
    """Measure, for each column, the length scale of an RBF that falls off as fast nearby."""
    sample = X[:: -(-len(X) // 32)]
    variance = kernel.diag(sample).mean() or 1.0
    steps = 1e-3 * spread(X)
    gaps = np.empty_like(steps)
    for column, step in enumerate(steps):
        moved = sample.copy()
        moved[:, column] += step
        gap = kernel.diag(sample) + kernel.diag(moved) - 2 * np.diag(kernel(sample, moved))
        gaps[column] = gap.mean() / variance
    return steps / np.sqrt(np.maximum(gaps, 1e-16))


@dataclass(frozen=True)
class ObjectKernel:
    """``kernel(z ∘ scale, z' ∘ scale) / variance``: the object sees the data's own units."""

    kernel: Any
    scale: np.ndarray  # (d,)
    variance: float = 1.0

    n_terms = 1

    @property
    def argument(self) -> Any:
        """The object itself."""
        return self.kernel

    def __call__(self, a: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        """Give the matrix between the rows of a and b, or of a and itself; or a stack of them."""
        if a.ndim == 3:
            return np.stack(list(map(self, a) if b is None else map(self, a, b)))
        values = self.kernel(self._unscaled(a), None if b is None else self._unscaled(b))
        return np.ascontiguousarray(values / self.variance, dtype=a.dtype)

    def diagonal(self, a: np.ndarray) -> np.ndarray:
        """Give ``k(z, z)`` for each row."""
        return self.kernel.diag(self._unscaled(a)) / self.variance

    def _unscaled(self, z: np.ndarray) -> np.ndarray:
        return z[:, : len(self.scale)] * self.scale

    def scaled(self, factor: float) -> "ObjectKernel":
        """Give a multiple of this kernel."""
        return replace(self, variance=self.variance / factor)
