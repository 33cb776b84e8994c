"""A model's weights as one float32 vector, which is what optimisers and fused kernels work on."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.model.energy import Weights


@dataclass(frozen=True, eq=False)
class Layout:
    """The sizes of a model. Its vector holds C, W, the allowed entries of P, the biases and λ."""

    n_visible: int
    n_mean: int
    mask: np.ndarray  # (F, N)  the entries of P that may differ from zero
    normalize: bool

    @classmethod
    def of(cls, w: Weights) -> "Layout":
        """Describe NumPy weights, leaving out the zeros of P."""
        return cls(len(w.C), len(w.b_m), w.P != 0, w.normalize)

    @cached_property
    def support(self) -> tuple[np.ndarray, ...]:
        """Give the factor and the unit of each allowed entry of P."""
        return np.nonzero(self.mask)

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

    def pack(self, w: Weights) -> Array:
        """Join weights, or a gradient, into a vector."""
        xp = backend_of(w.C).xp
        vector = xp.empty(self.size, dtype=xp.float32, device=w.C.device)
        flat = w._replace(C=w.C.reshape(-1), P=w.P[self.support], W=w.W.reshape(-1))
        for name, part in self.parts.items():
            vector[part] = getattr(flat, name)
        return vector

    def unpack(self, vector: Array) -> Weights:
        """Split a vector into weights. All but P are views of it."""
        C, W, entries, b_c, b_m, b_v, precision = (vector[part] for part in self.parts.values())
        P = backend_of(vector).xp.zeros(self.mask.shape, dtype=vector.dtype, device=vector.device)
        P[self.support] = entries
        C, W = C.reshape(self.n_visible, len(P)), W.reshape(self.n_visible, self.n_mean)
        return Weights(C, P, W, b_c, b_m, b_v, precision[0], self.normalize)
