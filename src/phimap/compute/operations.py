"""The few array operations that formulas are written against, and their NumPy side.

`phimap.compute.tensors` is the PyTorch side.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from phimap.compute import blas, neighbours, triangles

Array: TypeAlias = Any
"""An array of any backend."""


def _matrices(*arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the matrices of some stacks side by side, or the matrices that were given."""
    arrays = tuple(map(np.ascontiguousarray, arrays))
    return zip(*arrays, strict=True) if arrays[0].ndim == 3 else iter([arrays])


class Backend:
    """Arrays in main memory. Products go to BLAS and release the GIL; most take stacks."""

    xp: Any = np
    batch_factor = 1  # how many times more rows than a CPU core it is best given at once
    fewest_rows = 0  # for which a fit is faster here than on the CPU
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

    def replay(self, function: Callable[..., Any], settings: Hashable, *arrays: Array) -> Any:
        """Give ``function(settings, *arrays)``. A GPU launches it as one graph: see `graphs`."""
        return function(settings, *arrays)

    def normal(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: Any = float) -> Array:
        """Draw standard normal values."""
        return rng.standard_normal(shape, dtype=dtype)

    def uniform(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw values that are uniform on [0, 1)."""
        return rng.random(shape)

    def gram(self, a: Array) -> Array:
        """Give ``aᵀa``, computing only one triangle."""
        out = np.empty((*a.shape[:-2], a.shape[-1], a.shape[-1]), a.dtype)
        for own, matrix in _matrices(a, out):
            blas.syrk(1.0, own, True, 0.0, matrix)
            blas.mirror(matrix)
        return out

    def subtract_outer(self, symmetric: Array, a: Array) -> Array:
        """Give ``symmetric - a aᵀ``; the first argument may be overwritten."""
        out = np.ascontiguousarray(symmetric)
        for matrix, own in _matrices(out, a):
            blas.syrk(-1.0, own, False, 1.0, matrix)
            blas.mirror(matrix)
        return out

    def cholesky(self, symmetric: Array, n_threads: int = 1) -> Array:
        """Give the lower Cholesky factor, or NaN where the matrix is not positive definite."""
        out = np.array(symmetric, order="C")
        for (lower,) in _matrices(out):
            if not (triangles.cholesky(lower, n_threads) and np.isfinite(lower.trace())):
                lower[:] = np.nan
        return out

    def solve_lower(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        """Give ``L⁻¹ b``, or ``L⁻ᵀ b``, for a matrix b."""
        out = np.array(b, dtype=lower.dtype, order="C")
        for triangle, own in _matrices(lower, out):
            triangles.solve(triangle, own, transposed)
        return out

    def multiply_lower(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        """Give ``L b``, or ``Lᵀ b``; b may be overwritten."""
        out = np.ascontiguousarray(b)
        for triangle, own in _matrices(lower, out):
            blas.trmm(triangle, transposed, False, own)
        return out

    def invert_lower(self, lower: Array, n_threads: int = 1) -> Array:
        """Give ``L⁻¹``."""
        out = np.empty(lower.shape, lower.dtype)
        for each, own in _matrices(lower, out):
            triangles.invert(each, own, n_threads)
        return out

    def gram_of_lower(self, lower: Array, n_threads: int = 1) -> Array:
        """Give ``LᵀL``."""
        out = np.empty(lower.shape, lower.dtype)
        for each, own in _matrices(lower, out):
            triangles.gram(each, own, n_threads)
        return out

    def invert_from_cholesky(self, lower: Array) -> Array:
        """Give ``(L Lᵀ)⁻¹``."""
        return self.gram_of_lower(self.invert_lower(lower))

    def solve_rows(self, lower: Array, rows: Array) -> Array:
        """Give ``rows L⁻ᵀ``, which is L⁻¹ applied to each row; `rows` may be overwritten."""
        out = np.ascontiguousarray(rows)
        blas.trsm(np.ascontiguousarray(lower, dtype=out.dtype), True, True, out)
        return out

    def multiply_rows(self, lower: Array, rows: Array, *, transposed: bool = False) -> Array:
        """Apply L, or Lᵀ, to each row; `rows` may be overwritten."""
        out = np.ascontiguousarray(rows)
        lower = np.ascontiguousarray(lower, dtype=out.dtype)
        each = lower if lower.ndim == 3 else repeat(lower)
        for triangle, (own,) in zip(each, _matrices(out), strict=False):
            blas.trmm(triangle, not transposed, True, own)
        return out

    def squared_distances(self, a: Array, b: Array) -> Array:
        """Give them between the rows of a and of b, or of two stacks, subtracting first."""
        each = [cdist(*pair, "sqeuclidean") for pair in _matrices(a, b)]
        return np.asarray(each if a.ndim == 3 else each[0], a.dtype)

    def nearest(
        self, indexes: Sequence[neighbours.Index], queries: Array, k: int, memory: int
    ) -> Array:
        """Give each query's k nearest rows, the nearest first. The indexes' rows count in turn."""
        return neighbours.nearest(indexes, queries, k)

    def split_rows(self, rows: Array, most: int) -> list[np.ndarray]:
        """Split row numbers into even blocks of at most `most` near rows, in main memory."""
        return neighbours.split_rows(rows, most)


NUMPY = Backend()
