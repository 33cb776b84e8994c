"""A model's weights as one float32 vector, which is what optimisers and fused kernels work on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model.energy import Weights, unit_signals


@dataclass(frozen=True, eq=False)
class Layout:
    """The sizes of a model. Its vector holds C, W, the allowed entries of P, the biases and λ."""

    n_visible: int
    n_mean: int
    mask: np.ndarray  # (F, N)  the entries of P that may differ from zero
    normalize: bool
    _on_devices: dict[Any, Array] = field(default_factory=dict, init=False, repr=False)

    # Layouts compare by value, so that equal ones share their compiled code and CUDA graphs.
    @cached_property
    def _key(self) -> tuple:
        return self.n_visible, self.n_mean, self.mask.shape, self.mask.tobytes(), self.normalize

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        (F, N), D, M = self.mask.shape, self.n_visible, self.n_mean
        return f"{D} directions, {F} factors, {N} covariance units, {M} mean units"

    @classmethod
    def of(cls, w: Weights) -> "Layout":
        """Describe NumPy weights, leaving out the zeros of P."""
        return cls(len(w.C), len(w.b_m), w.P != 0, w.normalize)

    @cached_property
    def support(self) -> tuple[np.ndarray, ...]:
        """Give the factor and the unit of each allowed entry of P."""
        return np.nonzero(self.mask)

    def table(self, make: Callable[["Layout"], np.ndarray], like: Array) -> Array:
        """Give ``make(layout)`` on an array's backend, where it stays as long as the layout."""
        if (key := (make, like.device)) not in self._on_devices:
            self._on_devices[key] = backend_of(like).asarray(make(self))
        return self._on_devices[key]

    @cached_property
    def parts(self) -> dict[str, slice]:
        """Give each weight's place in the vector."""
        (F, N), D, M = self.mask.shape, self.n_visible, self.n_mean
        ends = accumulate([0, D * F, D * M, len(self.support[0]), N, M, D, 1])
        names = "C", "W", "P", "b_c", "b_m", "b_v", "precision"
        return dict(zip(names, (slice(*pair) for pair in pairwise(ends)), strict=True))

    @property
    def size(self) -> int:
        """Give the vector's length."""
        return self.parts["precision"].stop

    @property
    def n_units(self) -> int:
        """Give the number of hidden units of both kinds."""
        return self.mask.shape[1] + self.n_mean

    def pack(self, w: Weights) -> Array:
        """Join weights, or a gradient, into a vector."""
        xp, entries = backend_of(w.C).xp, w.P.reshape(-1)[self.table(_places, w.P)]
        vector = xp.empty(self.size, dtype=xp.float32, device=w.C.device)
        flat = w._replace(C=w.C.reshape(-1), P=entries, W=w.W.reshape(-1))
        for name, part in self.parts.items():
            vector[part] = getattr(flat, name)
        return vector

    def row_forces(self, w: Weights, v: Array) -> Array:
        """Give each row's own `weight_force`, packed: (rows, size)."""
        u, squares, pooled, h_c, h_m = unit_signals(w, v)
        C, W = (
            (a[:, :, None] * b[:, None]).reshape(len(v), -1) for a, b in [(u, pooled), (v, h_m)]
        )
        P = squares[:, self.table(factors_of, v)] * h_c[:, self.table(units_of, v)]
        precision = -0.5 * (v * v).sum(axis=1, keepdims=True)
        return backend_of(v).xp.concat([C, W, P, h_c, h_m, v, precision], axis=1)

    def unpack(self, vector: Array) -> Weights:
        """Split a vector into weights. All but P are views of it."""
        C, W, entries, b_c, b_m, b_v, precision = (vector[part] for part in self.parts.values())
        P = self.pooling(entries)
        C, W = C.reshape(self.n_visible, len(P)), W.reshape(self.n_visible, self.n_mean)
        return Weights(C, P, W, b_c, b_m, b_v, precision[0], self.normalize)

    def pooling(self, entries: Array) -> Array:
        """Give P from its allowed entries."""
        P = backend_of(entries).xp.zeros(self.mask.size, dtype=entries.dtype, device=entries.device)
        P[self.table(_places, entries)] = entries
        return P.reshape(self.mask.shape)


def factors_of(layout: Layout) -> np.ndarray:
    """Give the factor of each allowed entry of P."""
    return layout.support[0]


def units_of(layout: Layout) -> np.ndarray:
    """Give the unit of each allowed entry of P."""
    return layout.support[1]


def _places(layout: Layout) -> np.ndarray:
    return np.flatnonzero(layout.mask)
