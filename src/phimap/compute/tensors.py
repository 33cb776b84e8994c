"""The backend's PyTorch side. It is the same code on a GPU and, in the tests, on CPU tensors."""

import math
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as xp

from phimap.compute import graphs
from phimap.compute.neighbours import AXIS_ROWS, AXIS_STEPS, Index
from phimap.compute.operations import Array, Backend

_MOST_SCORES = 2**31  # in bytes. More at once would be no faster.
_GAPS_AT_ONCE = 2**22


class TorchBackend(Backend):
    """Tensors on one device. Each method is described in `Backend`."""

    xp = xp
    batch_factor = 64
    replay = staticmethod(graphs.replay)

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._constants: dict[int, Array] = {}
        if device.type == "cuda":
            self.usual_memory = torch.cuda.get_device_properties(device).total_memory // 4
            self.fewest_rows = 1000  # a small fit is thousands of tiny launches and waits

    def __reduce__(self) -> tuple[Any, ...]:
        return backend_on, (self.device,)

    def asarray(self, values: Any) -> Array:
        # The driver stages the values before this returns, and the device's queue keeps running.
        host = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        return host.to(self.device, non_blocking=True)

    def constant(self, values: np.ndarray) -> Array:
        if id(values) not in self._constants:
            # A copy, since a tensor that shared the array's memory would keep it alive.
            self._constants[id(values)] = self.asarray(values).clone()
            weakref.finalize(values, self._constants.pop, id(values), None)
        return self._constants[id(values)]

    def zeros(self, shape: tuple[int, ...]) -> Array:
        return torch.zeros(shape, dtype=torch.float64, device=self.device)

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.cpu().numpy()

    def all_to_numpy(self, *arrays: Array) -> list[np.ndarray]:
        flat = self.to_numpy(torch.concat([array.reshape(-1) for array in arrays]))
        pieces = np.split(flat, np.cumsum([array.numel() for array in arrays[:-1]], dtype=int))
        return [piece.reshape(array.shape) for piece, array in zip(pieces, arrays, strict=True)]

    # Draws are made in main memory, so that a seed means the same on every device.
    def normal(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: Any = float) -> Array:
        return self.asarray(rng.standard_normal(shape, "f4" if dtype == torch.float32 else "f8"))

    def uniform(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.asarray(rng.random(shape))

    def gram(self, a: Array) -> Array:
        return a.mT @ a

    def subtract_outer(self, symmetric: Array, a: Array) -> Array:
        return symmetric.sub_(a @ a.mT)

    def cholesky(self, symmetric: Array, n_threads: int = 1) -> Array:
        lower, failed = torch.linalg.cholesky_ex(symmetric)
        return lower.masked_fill_(failed[..., None, None] != 0, torch.nan)

    def solve_lower(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        matrix = lower.mT if transposed else lower
        return torch.linalg.solve_triangular(matrix, b, upper=transposed)

    def invert_lower(self, lower: Array, n_threads: int = 1) -> Array:
        identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=self.device)
        return self.solve_lower(lower, identity.expand_as(lower))

    def gram_of_lower(self, lower: Array, n_threads: int = 1) -> Array:
        return self.gram(lower)

    def multiply_lower(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        return (lower.mT if transposed else lower) @ b

    def solve_rows(self, lower: Array, rows: Array) -> Array:
        return torch.linalg.solve_triangular(lower.mT.to(rows.dtype), rows, upper=True, left=False)

    def multiply_rows(self, lower: Array, rows: Array, *, transposed: bool = False) -> Array:
        return rows @ (lower if transposed else lower.mT).to(rows.dtype)

    def squared_distances(self, a: Array, b: Array) -> Array:
        if a.numel() * b.shape[-2] <= _GAPS_AT_ONCE:  # launches take longer than the arithmetic
            return (a.movedim(-1, 0)[..., None] - b.movedim(-1, 0)[..., None, :]).square_().sum(0)
        gaps = (a[..., :, None, c] - b[..., None, :, c] for c in range(a.shape[-1]))
        total = next(gaps).square_()
        for gap in gaps:
            total.addcmul_(gap, gap)
        return total

    def nearest(self, indexes: Sequence[Index], queries: Array, k: int, memory: int) -> Array:
        """Shortlist by matrix products, and rank as the tree does: in float32, then by number."""
        keys, first = [], 0
        for index in indexes:
            rows = self.constant(index.rows)
            # Products lose digits far from the origin. The median is near most rows, whatever
            # a few mistyped cells hold.
            middle = rows[:: -(-len(rows) // 1024)].sort(dim=0).values
            middle = middle[len(middle) // 2]
            listed = _shortlist(queries - middle, rows - middle, 2 * k + 32, memory // 2)
            squared = (rows[listed] - queries[:, None]).square_().sum(dim=2)
            keys.append(squared.float().view(torch.int32).long() << 32 | (first + listed))
            first += len(rows)
        return torch.concat(keys, 1).topk(k, largest=False).values & 0xFFFFFFFF

    def split_rows(self, rows: Array, most: int) -> list[np.ndarray]:
        """Split as the NumPy side does, but all the nodes of a level at once."""
        order = torch.arange(len(rows), device=self.device)
        sizes, n_blocks = np.array([len(rows)]), np.array([-(-len(rows) // most)])
        while n_blocks.max() > 1:
            halves = n_blocks // 2
            counts = sizes * halves // n_blocks
            order = _halved(
                rows, order, self.asarray(sizes), self.asarray(counts), int(sizes.max())
            )
            sizes, n_blocks = np.c_[counts, sizes - counts], np.c_[halves, n_blocks - halves]
            sizes, n_blocks = sizes[n_blocks > 0], n_blocks[n_blocks > 0]
        return np.split(self.to_numpy(order), np.cumsum(sizes)[:-1])


def _shortlist(queries: Array, rows: Array, k: int, memory: int) -> Array:
    """Give the k rows that seem nearest to each query, by distances that have lost some digits."""
    (n, d), k = rows.shape, min(k, len(rows))
    # The k nearest rows lie in the k groups with the nearest rows, which is far less to rank.
    each = max(1, math.isqrt(n // k))
    n_groups = -(-n // (8 * each)) * 8
    padded = rows.new_zeros((each * n_groups, d + 2 - d % 2))
    padded[:n, :d], padded[:n, d], padded[n:, d] = -2 * rows, rows.square().sum(dim=1), 1e300
    queries = torch.nn.functional.pad(queries, (0, 2 - d % 2), value=1.0)
    offsets = n_groups * torch.arange(each, device=rows.device)[:, None]

    def shortlist(part: Array) -> Array:
        scores = part @ padded.T
        least = scores.view(len(part), each, n_groups).amin(dim=1)
        listed = (offsets + least.topk(k, largest=False, sorted=False).indices[:, None]).flatten(1)
        best = scores.gather(1, listed).topk(k, largest=False, sorted=False).indices
        return listed.gather(1, best)

    n_at_once = max(min(memory, _MOST_SCORES) // (8 * len(padded)), 1)
    return torch.concat(list(map(shortlist, queries.split(n_at_once))))


def _halved(rows: Array, order: Array, sizes: Array, counts: Array, longest: int) -> Array:
    """Within each run of `order`, put first the `counts` rows that are lowest on its main axis."""
    starts, sizes = (sizes.cumsum(0) - sizes)[:, None], sizes[:, None]
    at = torch.arange(longest, device=rows.device)
    sampled = at[:AXIS_ROWS] * -(-sizes // AXIS_ROWS)
    is_sampled = (sampled < sizes)[..., None]
    sample = rows[order[starts + sampled % sizes]] * is_sampled
    sample = (sample - sample.sum(1, keepdim=True) / is_sampled.sum(1, keepdim=True)) * is_sampled
    sample /= sample.abs().amax(dim=(1, 2), keepdim=True).clamp_(min=1e-300)
    axis = torch.arange(1, rows.shape[1] + 1, dtype=rows.dtype, device=rows.device).sqrt()[:, None]
    for _ in range(AXIS_STEPS):
        axis = sample.mT @ (sample @ axis)
    axis /= axis.abs().amax(dim=1, keepdim=True).clamp_(min=1e-300)

    members = order[starts + at % sizes]
    values = (rows[members] * axis.mT).sum(dim=2).masked_fill_(at >= sizes, torch.inf)
    ranks = torch.empty_like(members).scatter_(
        1, values.argsort(dim=1, stable=True), at.expand_as(members)
    )
    runs = 2 * starts + (ranks >= counts[:, None])
    runs.masked_fill_(at >= sizes, 2 * len(order))
    return members.ravel()[runs.ravel().argsort(stable=True)[: len(order)]]


@cache
def backend_on(device: torch.device) -> TorchBackend:
    """Give the one backend of a device."""
    return TorchBackend(device)
