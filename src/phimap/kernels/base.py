"""What the layers above need of a kernel, and of the map into the space that it acts on."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from phimap.compute.backend import Array


class Kernel(Protocol):
    """A covariance between scaled rows z, in which Euclidean distance tells what is near.

    It looks at its own columns only, so more may follow them.
    """

    @property
    def argument(self) -> Any:
        """The ``kernel`` argument that asks for this kind."""

    @property
    def n_terms(self) -> int:
        """The number of terms."""

    def __call__(self, a: Array, b: Array | None = None) -> Array:
        """Give the matrix between the rows of a and b, or of a and itself; or a stack of them."""

    def diagonal(self, a: Array) -> Array:
        """Give ``k(z, z)`` for each row."""

    def scaled(self, factor: float) -> "Kernel":
        """Give a multiple of this kernel."""


# Beyond this every kernel is 0, and squares and their sums still fit in a float64.
_FARTHEST = 1e100


@dataclass(frozen=True)
class Scaling:
    """The map ``z = (x - center) / scale``, in float64."""

    center: np.ndarray  # (d,)
    scale: np.ndarray  # (d,)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Scale the rows of X."""
        with np.errstate(over="ignore"):
            z = np.subtract(X, self.center, dtype=np.float64, order="C")
            z /= self.scale
        return np.clip(z, -_FARTHEST, _FARTHEST, out=z)


def spread(X: np.ndarray) -> np.ndarray:
    """Give each column's standard deviation, or the size of its value if it is constant."""
    size = np.abs(X).max(axis=0)
    size = np.where(size > 0, size, 1.0)
    deviation = ((X - X[0]) / size).std(axis=0)  # dividing first keeps the squares in range
    return size * np.where(deviation > 0, deviation, 1.0)


def per_column(name: str, value: Any, n_columns: int, *, positive: bool = True) -> np.ndarray:
    """Check an argument that is one number or one for each column, and give one for each."""
    try:
        values = np.array(np.broadcast_to(np.asarray(value, dtype=np.float64), n_columns))
    except (TypeError, ValueError):
        raise ValueError(
            f"{name}={value!r} must be one number, or one for each of the {n_columns} columns."
        ) from None
    if not np.isfinite(values).all() or (positive and (values <= 0).any()):
        raise ValueError(f"{name}={value!r} must be finite{' and positive' if positive else ''}.")
    return values
