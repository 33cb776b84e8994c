"""The backend's PyTorch side. It is the same code on a GPU and, in the tests, on CPU tensors."""

import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as xp

from phimap.compute.backend import Array, Backend
from phimap.compute.neighbours import Index

_DISTANCES_AT_ONCE = 2**27


class TorchBackend(Backend):
    """Tensors on one device. Each method is described in `Backend`."""

    xp = xp
    batch_factor = 64

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._constants: dict[int, Array] = {}
        if device.type == "cuda":
            self.usual_memory = torch.cuda.get_device_properties(device).total_memory // 4

    def __reduce__(self) -> tuple[Any, ...]:
        return backend_on, (self.device,)

    def asarray(self, values: Any) -> Array:
        return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(self.device)

    def constant(self, values: np.ndarray) -> Array:
        if id(values) not in self._constants:
            # A copy, since a tensor that shared the array's memory would keep it alive.
            self._constants[id(values)] = torch.tensor(values, device=self.device)
            weakref.finalize(values, self._constants.pop, id(values), None)
        return self._constants[id(values)]

    def zeros(self, shape: tuple[int, ...]) -> Array:
        return torch.zeros(shape, dtype=torch.float64, device=self.device)

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.cpu().numpy()

    # Draws are made in main memory, so that a seed means the same on every device.
    def normal(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: Any = float) -> Array:
        return self.asarray(rng.standard_normal(shape, "f4" if dtype == torch.float32 else "f8"))

    def uniform(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.asarray(rng.random(shape))

    def gram(self, a: Array) -> Array:
        return a.mT @ a

    def subtract_outer(self, symmetric: Array, a: Array) -> Array:
        return symmetric.sub_(a @ a.mT)

    def cholesky(self, symmetric: Array) -> Array:
        lower, failed = torch.linalg.cholesky_ex(symmetric)
        return lower.masked_fill_(failed[..., None, None] != 0, torch.nan)

    def solve_lower(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        matrix = lower.mT if transposed else lower
        return torch.linalg.solve_triangular(matrix, b, upper=transposed)

    def invert_lower(self, lower: Array) -> Array:
        identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=self.device)
        return self.solve_lower(lower, identity.expand_as(lower))

    def invert_from_cholesky(self, lower: Array) -> Array:
        return self.gram(self.invert_lower(lower))

    def solve_rows(self, lower: Array, rows: Array) -> Array:
        return torch.linalg.solve_triangular(lower.mT.to(rows.dtype), rows, upper=True, left=False)

    def multiply_rows(self, lower: Array, rows: Array) -> Array:
        return rows @ lower.mT.to(rows.dtype)

    def squared_distances(self, a: Array, b: Array) -> Array:
        gaps = (a[..., :, None, c] - b[..., None, :, c] for c in range(a.shape[-1]))
        total = next(gaps).square_()
        for gap in gaps:
            total.addcmul_(gap, gap)
        return total

    def nearest(self, indexes: Sequence[Index], queries: Array, k: int) -> Array:
        """Shortlist by matrix products, and rank as the tree does: in float32, then by number."""
        keys, first = [], 0
        for index in indexes:
            rows = self.constant(index.rows)
            listed = _shortlist(queries - rows[0], rows - rows[0], 2 * k + 32)
            squared = (rows[listed] - queries[:, None]).square_().sum(dim=2)
            keys.append(squared.float().view(torch.int32).long() << 32 | (first + listed))
            first += len(rows)
        return torch.concat(keys, 1).topk(k, largest=False).values & 0xFFFFFFFF


def _shortlist(queries: Array, rows: Array, k: int) -> Array:
    """Give the k rows that seem nearest to each query, by distances that have lost some digits."""
    norms, step = rows.square().sum(dim=1), max(_DISTANCES_AT_ONCE // len(rows), 1)
    scores = (torch.addmm(norms, part, rows.T, alpha=-2) for part in queries.split(step))
    k = min(k, len(rows))
    return torch.concat([each.topk(k, largest=False, sorted=False).indices for each in scores])


@cache
def backend_on(device: torch.device) -> TorchBackend:
    """Give the one backend of a device."""
    return TorchBackend(device)
