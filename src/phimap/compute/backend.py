"""The few array operations that formulas are written against, and their NumPy side.

A formula finds its backend from its arguments with `backend_of`, and otherwise uses operators,
indexing and the array API functions in ``backend.xp``. Another device needs one more class like
`NumpyBackend`, and no change to the formulas.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np

from phimap.compute import blas, neighbours

Array: TypeAlias = Any
"""An array of any backend."""
Searcher: TypeAlias = Callable[[np.ndarray, int], np.ndarray]
"""From queries and k to each one's k nearest row numbers, the nearest first."""


class NumpyBackend:
    """Arrays in main memory. Products go to BLAS and release the GIL."""

    xp: Any = np
    has_fused_kernels = True

    def asarray(self, values: Any) -> Array:
        """Move a NumPy array to this backend."""
        return np.asarray(values)

    def to_numpy(self, array: Array) -> np.ndarray:
        """Bring an array of this backend to main memory."""
        return array

    def normal(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: Any = float) -> Array:
        """Draw standard normal values."""
        return rng.standard_normal(shape, dtype=dtype)

    def uniform(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw values that are uniform on [0, 1)."""
        return rng.random(shape)

    def gram(self, a: Array) -> Array:
        """Give ``aᵀa``, computing only one triangle."""
        out = np.empty((a.shape[1], a.shape[1]), a.dtype)
        blas.syrk(1.0, np.ascontiguousarray(a), True, 0.0, out)
        blas.mirror(out)
        return out

    def subtract_outer(self, symmetric: Array, a: Array) -> Array:
        """Give ``symmetric - a aᵀ``; the first argument may be overwritten."""
        out = np.ascontiguousarray(symmetric)
        blas.syrk(-1.0, np.ascontiguousarray(a), False, 1.0, out)
        blas.mirror(out)
        return out

    def cholesky(self, symmetric: Array) -> Array | None:
        """Give the lower Cholesky factor, or None where the matrix is not positive definite."""
        lower = np.array(symmetric, order="C")
        if not (blas.potrf(lower) and np.isfinite(lower.trace())):
            return None
        blas.clear_upper(lower)
        return lower

    def solve_lower(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        """Give ``L⁻¹ b``, or ``L⁻ᵀ b``, for a matrix b."""
        out = np.array(b, dtype=lower.dtype, order="C")
        blas.trsm(np.ascontiguousarray(lower), transposed, False, out)
        return out

    def invert_lower(self, lower: Array) -> Array:
        """Give ``L⁻¹``."""
        out = np.array(lower, order="C")
        blas.trtri(out)
        return out

    def invert_from_cholesky(self, lower: Array) -> Array:
        """Give ``(L Lᵀ)⁻¹``."""
        out = self.invert_lower(lower)
        blas.lauum(out)
        blas.mirror(out)
        return out

    def solve_rows(self, lower: Array, rows: Array) -> Array:
        """Give ``rows L⁻ᵀ``, which is L⁻¹ applied to each row; `rows` may be overwritten."""
        out = np.ascontiguousarray(rows)
        blas.trsm(np.ascontiguousarray(lower, dtype=out.dtype), True, True, out)
        return out

    def searcher(self, indexes: Sequence[neighbours.Index]) -> Searcher:
        """Prepare indexed rows, numbered in turn, for nearest-neighbour queries."""
        return partial(neighbours.nearest, indexes)


NUMPY = NumpyBackend()


def backend_of(array: Array) -> NumpyBackend:
    """Give the backend that holds an array."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"No backend holds arrays of type {type(array).__name__}.")
    return NUMPY


def has_gpu() -> bool:
    """Say whether PyTorch is installed and sees a CUDA device."""
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


def backend_for(device: str) -> NumpyBackend:
    """Give the backend that an estimator's ``device`` argument names."""
    if device != "cpu":
        raise ValueError(
            f"device={device!r} is not available: this version of phimap computes on the CPU "
            "only. Use device='cpu'."
        )
    return NUMPY
