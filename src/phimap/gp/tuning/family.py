"""What tuning needs of a family of kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from phimap.compute.backend import Array, Backend
from phimap.features.parts.base import Part
from phimap.gp.input_map import InputMap
from phimap.gp.tuning.parameters import Parameter, Values
from phimap.kernels.base import Kernel
from phimap.kernels.terms import Terms, gradients, values


class Block(NamedTuple):
    """The prior covariance ``K + Ψ Ψᵀ`` among a block's rows, and the way back to its parameters.

    With W as twice the loss's gradient by the covariance, ``pull_back(W, W Ψ)`` gives the loss's
    gradient by each parameter.
    """

    K: Array  # (n, n)  on the backend
    features: np.ndarray  # (n, p)  Ψ
    pull_back: Callable[[Array, np.ndarray], Values]


class Family(Protocol):
    """The kernels on some training rows, one for each value x of the parameters."""

    parameters: dict[str, Parameter]
    plain: InputMap  # It gives the columns that a trend or a season is laid on.

    def block(self, x: Values, which: np.ndarray, backend: Backend, dtype: Any) -> Block:
        """Give the covariance among some of the rows."""

    def coordinates(self, x: Values) -> np.ndarray:
        """Give all the rows, in a space where those that are near are closely correlated."""

    def inputs(self, x: Values) -> InputMap:
        """Give the map of a user's columns to such a space, for predictions."""

    def kernel(self, x: Values, inputs: InputMap) -> Kernel:
        """Give the kernel on the rows of that map, which may be for another x."""

    def lines(self, x: Values) -> list[tuple[Part, np.ndarray]]:
        """Give any parts of φ that are the family's own, each with its weights' deviations."""
        return []


def embedded_block(
    embedded: np.ndarray, terms: Terms, backend: Backend, dtype: Any
) -> tuple[Array, Callable[[Array], tuple[np.ndarray, np.ndarray]]]:
    """Give a sum of terms' matrix, and the map from W to the gradients of `terms.gradients`."""
    # Near rows keep their gaps in float32 only if they lie near the origin.
    moved = backend.asarray(np.clip(embedded - embedded[-1], -1e10, 1e10).astype(dtype))
    return values(moved, None, terms), lambda W: gradients(moved, W, terms)
