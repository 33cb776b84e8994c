"""The choice of dynamics for a backend."""

from functools import singledispatch

import numpy as np

from phimap.compute.backend import Array
from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.sampling.dynamics import FusedDynamics, PlainDynamics


def dynamics_of(layout: Layout, vector: Array) -> PlainDynamics:
    """Give the fastest dynamics for the backend that holds the vector."""
    return _fastest(vector, layout)


@singledispatch
def _fastest(vector: Array, layout: Layout) -> PlainDynamics:
    from phimap.mcrbm.sampling.tensors import TensorDynamics

    return (PlainDynamics if layout.normalize else TensorDynamics)(layout, vector)


@_fastest.register
def _(vector: np.ndarray, layout: Layout) -> PlainDynamics:
    return FusedDynamics(layout, vector)
