"""The few array operations that formulas are written against, and their NumPy side.

A formula finds its backend from its arguments with `backend_of`, and otherwise uses operators,
indexing and the array API functions in ``backend.xp``. `phimap.compute.tensors` is the
PyTorch side.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from phimap.compute import blas, neighbours
from phimap.compute.arguments import check_choice

Array: TypeAlias = Any
"""An array of any backend."""

CPU_TENSORS = "_tensors"
"""A private ``device`` with which tests run the GPU's code."""


def _or_stacks(method: Callable[..., Any]) -> Callable[..., Any]:
    """Let a method for matrices take stacks of them too."""

    @wraps(method)
    def stacked(self: Any, *arrays: Array, **options: Any) -> Array:
        if arrays[0].ndim == 2:
            return method(self, *arrays, **options)
        results = [method(self, *each, **options) for each in zip(*arrays, strict=True)]
        return results[0][None] if len(results) == 1 else np.stack(results)

    return stacked


class Backend:
    """Arrays in main memory. Products go to BLAS and release the GIL."""

    xp: Any = np
    batch_factor = 1  # how many times more rows than a CPU core it is best given at once
    usual_memory = 512 * 10**6  # bytes, for temporary arrays

    def asarray(self, values: Any) -> Array:
        """Move a NumPy array to this backend."""
        return np.asarray(values)

    def constant(self, values: np.ndarray) -> Array:
        """Do so for an array that never changes, which then moves once while it lives."""
        return values

    def zeros(self, shape: tuple[int, ...]) -> Array:
        """Give float64 zeros."""
        return np.zeros(shape)

    def to_numpy(self, array: Array) -> np.ndarray:
        """Bring an array of this backend to main memory."""
        return array

    def all_to_numpy(self, *arrays: Array) -> list[np.ndarray]:
        """Bring several float64 arrays to main memory, with one wait."""
        return list(arrays)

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

    @_or_stacks
    def subtract_outer(self, symmetric: Array, a: Array) -> Array:
        """Give ``symmetric - a aᵀ``; the first argument may be overwritten."""
        out = np.ascontiguousarray(symmetric)
        blas.syrk(-1.0, np.ascontiguousarray(a), False, 1.0, out)
        blas.mirror(out)
        return out

    @_or_stacks
    def cholesky(self, symmetric: Array) -> Array:
        """Give the lower Cholesky factor, or NaN where the matrix is not positive definite."""
        lower = np.array(symmetric, order="C")
        if not (blas.potrf(lower) and np.isfinite(lower.trace())):
            lower[:] = np.nan
        blas.clear_upper(lower)
        return lower

    @_or_stacks
    def solve_lower(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        """Give ``L⁻¹ b``, or ``L⁻ᵀ b``, for a matrix b."""
        out = np.array(b, dtype=lower.dtype, order="C")
        blas.trsm(np.ascontiguousarray(lower), transposed, False, out)
        return out

    @_or_stacks
    def invert_lower(self, lower: Array) -> Array:
        """Give ``L⁻¹``."""
        out = np.array(lower, order="C")
        blas.trtri(out)
        return out

    @_or_stacks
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

    @_or_stacks
    def multiply_rows(self, lower: Array, rows: Array, *, transposed: bool = False) -> Array:
        """Apply L, or Lᵀ, to each row; `rows` may be overwritten."""
        out = np.ascontiguousarray(rows)
        blas.trmm(np.ascontiguousarray(lower, dtype=out.dtype), not transposed, out)
        return out

    @_or_stacks
    def squared_distances(self, a: Array, b: Array) -> Array:
        """Give them between the rows of a and of b, or of two stacks, subtracting first."""
        return cdist(a, b, "sqeuclidean").astype(a.dtype, copy=False)

    def nearest(self, indexes: Sequence[neighbours.Index], queries: Array, k: int) -> Array:
        """Give each query's k nearest rows, the nearest first. The indexes' rows count in turn."""
        return neighbours.nearest(indexes, queries, k)

    def split_rows(self, rows: Array, most: int) -> list[np.ndarray]:
        """Split row numbers into even blocks of at most `most` near rows, in main memory."""
        return neighbours.split_rows(rows, most)


NUMPY = Backend()


def backend_of(array: Array) -> Backend:
    """Give the backend that holds an array."""
    if isinstance(array, np.ndarray):
        return NUMPY
    from phimap.compute.tensors import backend_on

    return backend_on(array.device)


def has_gpu() -> bool:
    """Say whether PyTorch is installed and sees a CUDA device."""
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


def backend_for(device: str) -> Backend:
    """Give the backend that an estimator's ``device`` argument names."""
    if device != CPU_TENSORS:
        check_choice("device", device, ["cpu", "cuda"])
    if device == "cpu":
        return NUMPY
    if device == "cuda" and not has_gpu():
        cause = "sees no CUDA device" if find_spec("torch") else "is not installed"
        raise ValueError(
            f"device='cuda' needs PyTorch and an NVIDIA GPU, and PyTorch {cause}. With such a GPU, "
            "add the extra phimap[gpu]: in phimap's folder, pip install '.[gpu]'. Without one, use "
            "device='cpu'."
        )
    import torch

    return backend_of(torch.empty(0, device="cuda" if device == "cuda" else "cpu"))


def diagonal(matrix: Array) -> Array:
    """Give a writable view of the diagonal of a matrix, or of each in a stack."""
    return backend_of(matrix).xp.einsum("...ii->...i", matrix)
