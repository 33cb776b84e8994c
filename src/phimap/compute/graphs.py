"""Keeping a GPU busy from Python: CUDA graphs, and uploads that do not wait.

On CPU tensors the same steps are taken without the graph, so that the tests follow them.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch

from phimap.compute.operations import Array

_MOST_GRAPHS = 16
_lock = threading.Lock()
_recorded: dict[Hashable, "_Graph"] = {}


def upload(values: np.ndarray, device: Any) -> Array:
    """Queue a copy to the device. From memory that is not pinned, it would wait for the queue."""
    tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def replay(function: Callable[..., Sequence[Array]], settings: Hashable, *arrays: Array) -> list:
    """Give the arrays of ``function(settings, *arrays)``, launching all its kernels as one.

    The kernels are recorded once for these settings and shapes, so the function must not look at
    any value. It works on copies, which it may overwrite.
    """
    with _lock:
        shapes = tuple((array.shape, array.dtype) for array in arrays)
        key = function, settings, shapes, arrays[0].device
        if key not in _recorded:
            # The graphs share cuBLAS's workspace, and dropping one frees it for all (PyTorch's
            # issue 193402). So they are only ever dropped together.
            if len(_recorded) == _MOST_GRAPHS:
                _recorded.clear()
            _recorded[key] = _Graph(*key)
        graph = _recorded[key]
        for slot, array in zip(graph.inputs, arrays, strict=True):
            slot.copy_(array)
        return [result.clone() for result in graph.run()]


class _Graph:
    """A function on fixed input tensors: a CUDA graph on a GPU, and a plain call elsewhere."""

    def __init__(
        self, function: Callable[..., Any], settings: Hashable, shapes: tuple, device: Any
    ) -> None:
        self.inputs = [torch.zeros(shape, dtype=dtype, device=device) for shape, dtype in shapes]
        self._call, self._graph = lambda: function(settings, *self.inputs), None
        if device.type == "cuda":
            # The first call compiles kernels and sets up workspaces, which must not be recorded.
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
