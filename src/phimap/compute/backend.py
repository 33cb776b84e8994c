"""Finding the backend that holds an array, or that a device names.

A formula finds its backend from its arguments with `backend_of`, and otherwise uses operators,
indexing and the array API functions in ``backend.xp``.
"""

from importlib.util import find_spec

import numpy as np

from phimap.compute.arguments import check_choice
from phimap.compute.operations import NUMPY, Array, Backend

__all__ = [
    "CPU_TENSORS",
    "NUMPY",
    "Array",
    "Backend",
    "backend_for",
    "backend_of",
    "diagonal",
    "has_gpu",
]

CPU_TENSORS = "_tensors"
"""A private ``device`` with which tests run the GPU's code."""


def backend_of(array: Array) -> Backend:
    """Give the backend that holds an array."""
    if isinstance(array, np.ndarray):
        return NUMPY
    from phimap.compute.tensors import backend_on

    return backend_on(array.device)


def has_gpu() -> bool:
    """Say whether PyTorch is installed and sees a CUDA device."""
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


def backend_for(device: str) -> Backend:
    """Give the backend that an estimator's ``device`` argument names."""
    if device != CPU_TENSORS:
        check_choice("device", device, ["cpu", "cuda"])
    if device == "cpu":
        return NUMPY
    if device == "cuda" and not has_gpu():
        cause = "sees no CUDA device" if find_spec("torch") else "is not installed"
        raise ValueError(
            f"device='cuda' needs PyTorch and an NVIDIA GPU, and PyTorch {cause}. With such a GPU, "
            "add the extra phimap[gpu]: in phimap's folder, pip install '.[gpu]'. Without one, use "
            "device='cpu'."
        )
    import torch

    return backend_of(torch.empty(0, device="cuda" if device == "cuda" else "cpu"))


def diagonal(matrix: Array) -> Array:
    """Give a writable view of the diagonal of a matrix, or of each in a stack."""
    return backend_of(matrix).xp.einsum("...ii->...i", matrix)
