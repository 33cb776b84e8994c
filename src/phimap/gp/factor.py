"""Cholesky factors that survive rounding, and say when they had to."""

import math
import warnings
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np
from scipy.linalg import LinAlgWarning

from phimap.compute.backend import NUMPY, Array, backend_of, diagonal

Factorise: TypeAlias = Callable[[Array], Array]
T = TypeVar("T")

NOISE_FLOOR = 1e-12
"""The least noise of any row, as a share of the signal variance."""

JITTERS = (0.0, 1e-10, 1e-8, 1e-6, 1e-4)
"""What is added to a diagonal, in turn, until the matrix factorises."""


def row_noise(noise: float, weights: np.ndarray) -> np.ndarray:
    """Give each row's noise variance, ``σ² / w``."""
    return np.maximum(noise / weights, NOISE_FLOOR)


def add_to_diagonal(matrix: Array, values: Array) -> Array:
    """Add to a matrix's diagonal in place, and give the matrix."""
    diagonal(matrix)[...] += values
    return matrix


def factorise(symmetric: Array, n_threads: int = 1) -> Array:
    """Give the lower Cholesky factor of a matrix or a stack, with jitter only after a failure."""
    backend = backend_of(symmetric)
    xp, has_failed = backend.xp, False
    for jitter in JITTERS:
        if jitter:
            # A residual matrix's rounding error has the size of the kernel, not its own.
            add_to_diagonal(symmetric, jitter * xp.clip(diagonal(symmetric), 1, None) * has_failed)
        lower = backend.cholesky(symmetric, n_threads)
        has_failed = ~xp.isfinite(diagonal(lower)[..., -1:])
        if not xp.any(has_failed):
            report_jitter(jitter)
            return lower
    raise not_positive_definite()


def without_waiting(work: Callable[[Factorise], T]) -> T:
    """Give ``work(factorise)``, looking for failures once at the end and not at each factor.

    A device's queue then stays full. After a failure the work is repeated, with jitter.
    """
    corners = []

    def unchecked(symmetric: Array) -> Array:
        if backend_of(symmetric) is NUMPY:
            return factorise(symmetric)
        lower = backend_of(symmetric).cholesky(symmetric)
        corners.append(lower[..., -1, -1].sum())
        return lower

    result = work(unchecked)
    return result if math.isfinite(sum(corners)) else work(factorise)


def report_jitter(jitter: float) -> None:
    """Warn if jitter was needed."""
    if jitter:
        warnings.warn(
            f"A covariance matrix was singular to rounding, so {jitter:g} times the signal "
            "variance was added to its diagonal. A larger noise_variance avoids this.",
            LinAlgWarning,
            stacklevel=1,
        )


def not_positive_definite() -> ValueError:
    """Give the error for a matrix that no jitter repairs."""
    return ValueError(
        "The kernel matrix is not positive definite, even with jitter. Check that the kernel is a "
        "valid covariance for these columns (a periodic kernel is one in a single column only)."
    )
