"""The backend's PyTorch side. It is the same code on a GPU and, in the tests, on CPU tensors."""

import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from phimap.compute.backend import Array, Backend, Searcher, squared_distances
from phimap.compute.neighbours import Index

_DISTANCES_AT_ONCE = 2**24

# PyTorch has the array API's other functions under their own names.
_XP = SimpleNamespace(
    **vars(torch), astype=lambda array, dtype: array.to(dtype), vecdot=torch.linalg.vecdot
)


class TorchBackend(Backend):
    """Tensors on one device. Each method is described in `Backend`."""

    xp = _XP
    has_fused_kernels = False
    appetite = 16

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return backend_on, (self.device,)

    def asarray(self, values: Any) -> Array:
        return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(self.device)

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

    def cholesky(self, symmetric: Array) -> Array | None:
        lower, failed = torch.linalg.cholesky_ex(symmetric)
        return None if failed.any() | ~lower.diagonal(0, -2, -1).isfinite().all() else lower

    def solve_lower(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        matrix = lower.mT if transposed else lower
        return torch.linalg.solve_triangular(matrix, b, upper=transposed)

    def invert_lower(self, lower: Array) -> Array:
        identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=self.device)
        return self.solve_lower(lower, identity.expand_as(lower))

    def invert_from_cholesky(self, lower: Array) -> Array:
        return torch.cholesky_inverse(lower)

    def solve_rows(self, lower: Array, rows: Array) -> Array:
        return torch.linalg.solve_triangular(lower.mT.to(rows.dtype), rows, upper=True, left=False)

    def multiply_rows(self, lower: Array, rows: Array) -> Array:
        return rows @ lower.mT.to(rows.dtype)

    def searcher(self, indexes: Sequence[Index]) -> Searcher:
        """Scan every row, with the tree's rule for ties: float32 distances, then row numbers."""
        rows = torch.concat([self.asarray(index.rows) for index in indexes])

        def search(queries: np.ndarray, k: int) -> np.ndarray:
            asked, step = self.asarray(queries), max(_DISTANCES_AT_ONCE // len(queries), k)
            keys = torch.empty((len(asked), 0), dtype=torch.int64, device=self.device)
            for start in range(0, len(rows), step):
                squared = squared_distances(asked, rows[start : start + step])
                numbers = torch.arange(start, start + squared.shape[1], device=self.device)
                new = squared.float().view(torch.int32).long() << 32 | numbers
                keys = torch.concat([keys, new], 1).topk(k, largest=False).values
            return self.to_numpy(keys & 0xFFFFFFFF)

        return search

    def replay(self, function: Callable[..., Any], settings: tuple, *arrays: Array) -> Any:
        """Record the function's kernels once for these shapes, and launch them as one."""
        with self._lock:
            shapes = tuple((array.shape, array.dtype) for array in arrays)
            recording = _record(function, settings, shapes, self.device)
            for slot, array in zip(recording.inputs, arrays, strict=True):
                slot.copy_(array)
            return tuple(result.clone() for result in recording.run())


class _Recording:
    """A function on fixed input tensors: a CUDA graph on a GPU, and a plain call elsewhere."""

    def __init__(
        self, function: Callable[..., Any], settings: tuple, shapes: tuple, device: torch.device
    ) -> None:
        self.inputs = [torch.zeros(shape, dtype=dtype, device=device) for shape, dtype in shapes]
        self._call, self._graph = lambda: function(*settings, *self.inputs), None
        if device.type == "cuda":
            # Libraries set up their workspaces on first use, which must not be recorded.
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self._call()
            torch.cuda.current_stream().wait_stream(side)
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._outputs = self._call()

    def run(self) -> Any:
        if self._graph is None:
            return self._call()
        self._graph.replay()
        return self._outputs


_record = lru_cache(maxsize=16)(_Recording)


@cache
def backend_on(device: torch.device) -> TorchBackend:
    """Give the one backend of a device."""
    return TorchBackend(device)
