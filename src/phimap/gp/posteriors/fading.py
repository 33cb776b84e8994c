"""Weights that fall to zero before a neighbour leaves the set, so that predictions are continuous.

They depend on the sorted distances alone, which move continuously with the query.
"""

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index

FADE = 0.125
"""About the share of a query's neighbours that fade out."""

N_LOCAL_ERRORS = 48
"""How many of a query's nearest rows give their leave-one-out errors to its calibration."""

# How fast each window falls from the nearest row to the farthest.
_RATES = np.array([12.0, 5.0, 2.0, 0.0])
N_WINDOWS = len(_RATES)
# Neighbours are ranked in float32, so distances as close as this come in the rows' own order.
_TIED = 1e-6


def distances_to(rows: Array, queries: Array) -> Array:
    """Give the distances from queries (q, d) to their own rows (q, k, d)."""
    xp, gaps = backend_of(rows).xp, rows - queries[:, None]
    return xp.sqrt(xp.sum(gaps * gaps, axis=2))


def edge_weights(distances: Array, inner: int) -> Array:
    """Fall from 1 at the neighbour of rank `inner` to 0 at the last. Ties fall by their rank."""
    xp, last = backend_of(distances).xp, distances.shape[1] - 1
    if inner >= last:
        return xp.ones_like(distances)
    edge = distances[:, last:]
    band = edge - distances[:, inner : inner + 1]
    tied = band <= _TIED * edge
    by_rank = xp.arange(last, -1, -1, dtype=edge.dtype, device=edge.device) / (last - inner)
    return xp.clip(xp.where(tied, by_rank, (edge - distances) / (band + tied)), 0, 1)


def blur(distances: Array) -> Array:
    """Give the noise to add to each neighbour, as a multiple of its own variance.

    It starts as a high power, since on noise-free rows the least noise already changes the gains.
    """
    xp = backend_of(distances).xp
    # The band is a share of the outer half, whose width varies far less than a few gaps do.
    weights = xp.clip(edge_weights(distances, distances.shape[1] // 2) / (1.6 * FADE), None, 1)
    return ((1 - weights) / (weights + 1e-4)) ** 3


def average_errors(errors: Array, distances: Array) -> Array:
    """Average squared errors (q, nearest first, t) over windows of growing width: (q, t, w)."""
    backend, k = backend_of(errors), errors.shape[1]
    decay = (edge_weights(distances, 0)[..., None] - 1) * backend.constant(_RATES)
    windows = backend.xp.exp(decay) * edge_weights(distances, k // 2)[..., None]
    return errors.mT @ windows / backend.xp.sum(windows, axis=1, keepdims=True)


def errors_near(index: Index, errors: Array, queries: Array, engine: Engine) -> Array:
    """Do so for the indexed rows' own errors (n, t)."""
    near = engine.nearest([index], queries, min(N_LOCAL_ERRORS, len(errors)))
    distances = distances_to(engine.backend.constant(index.rows)[near], queries)
    return average_errors(errors[near], distances)
