"""What tuning needs of a family of kernels."""

from collections.abc import Callable, Sequence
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
    # Only the rows and the weights change from step to step, so a device can record each pass.
    form = tuple(terms.orders.tolist()), tuple(terms.spans.ravel().tolist())
    given = moved, backend.asarray(terms.weights)

    def by_terms(W: Array) -> tuple[np.ndarray, np.ndarray]:
        by_weights, by_rows = map(backend.to_numpy, backend.replay(_pass, form, *given, W))
        return by_weights, by_rows

    return backend.replay(_pass, form, *given)[0], by_terms


def _pass(form: tuple, rows: Array, weights: Array, W: Array = None) -> Sequence[Array]:
    """Give the terms' matrix or, with W, their gradients."""
    terms = Terms(np.array(form[0]), weights, np.array(form[1]).reshape(-1, 3))
    return [values(rows, None, terms)] if W is None else gradients(rows, W, terms)
