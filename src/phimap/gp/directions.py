"""Combinations of columns that the target follows, which one scale per column cannot express."""

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.gp.likelihood import Block, noisy_factor
from phimap.kernels.stationary import Stationary


def ridge_direction(u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Give the coefficients of a ridge regression on standardised columns, as one column."""
    u = u - u.mean(axis=0)
    return np.linalg.solve(NUMPY.gram(u) / len(u) + 1e-5 * np.eye(u.shape[1]), u.T @ y)[:, None]


def steepest_directions(
    kernel: Stationary, noise: float, blocks: list[Block], count: int, engine: Engine
) -> np.ndarray:
    """Give, as columns, the directions along which the blocks' posterior means change most.

    They are the leading eigenvectors of the gradients' mean outer product, measured in length
    scales. Each is the formula of a coordinate that is 1 length scale long.
    """
    backend, stretch = engine.backend, kernel.stretch[0]

    def outer_product(block: Block) -> np.ndarray:
        lower = noisy_factor(kernel(block.z), noise / block.weights)
        alpha = backend.solve_lower(lower, backend.solve_lower(lower, block.Y), transposed=True)
        gradients = backend.to_numpy(kernel.input_gradients(block.z, alpha)[:, : block.n_near])
        return NUMPY.gram(gradients.reshape(-1, len(stretch)) / stretch)

    vectors = np.linalg.eigh(sum(engine.map(outer_product, blocks), np.zeros(1))).eigenvectors
    return vectors[:, ::-1][:, :count] * stretch[:, None]
