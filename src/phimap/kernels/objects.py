"""scikit-learn kernel objects behind phimap's kernel interface. They run on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

from phimap.compute.arguments import check_choice
from phimap.kernels.base import Derivative, Derivatives, spread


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

    def padded(self, n_columns: int) -> "ObjectKernel":
        """Give this kernel, which looks at its own columns only."""
        return self

    def _unscaled(self, z: np.ndarray) -> np.ndarray:
        return z[:, : len(self.scale)] * self.scale

    def metric(self, X: np.ndarray, inputs: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Give the stretch under which distance in ``inputs(X)`` tells how far the kernel falls."""
        return self.scale / effective_scales(self.kernel, X)

    def normalised(self, X: np.ndarray, metric: np.ndarray) -> tuple["ObjectKernel", float]:
        """Give this kernel on rows stretched by `metric` and with variance 1, and its variance."""
        variance = self.diagonal(X).mean() or 1.0
        return ObjectKernel(self.kernel, self.scale / metric, variance * self.variance), variance

    def linearise(self, rows: np.ndarray) -> tuple[np.ndarray, Derivatives]:
        """Give a stack's matrices, and their derivatives by the object's "theta"."""
        each = (self.kernel(block * self.scale, eval_gradient=True) for block in rows)
        values, gradient = (np.stack(part) / self.variance for part in zip(*each, strict=True))

        def derivatives(W: np.ndarray, alpha: np.ndarray) -> dict[str, Derivative]:
            trace = np.einsum("bij,bijp->bp", W, gradient)
            return {"theta": Derivative(trace, np.einsum("bit,bijp->btjp", alpha, gradient))}

        return values, derivatives
