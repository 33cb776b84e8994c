"""Combinations of columns that the target follows, which one scale per column cannot express.

A direction is a column of coefficients on a candidate's columns, in units of its length scales.
"""

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.gp.candidates import Candidate
from phimap.gp.likelihood import Block, noisy_factor
from phimap.gp.rows import Rows
from phimap.kernels.stationary import Stationary


def ridge_directions(candidate: Candidate, rows: Rows) -> np.ndarray:
    """Give the direction of a ridge regression, at the shortest scale; none for many targets."""
    u = candidate.inputs(rows.X)
    if rows.Y.shape[1] > 1:
        return np.empty((u.shape[1], 0))
    u -= u.mean(axis=0)
    direction = np.linalg.solve(NUMPY.gram(u) / len(u) + 1e-5 * np.eye(u.shape[1]), u.T @ rows.Y)
    return direction * np.exp(candidate.terms[0, 1:].max()) / ((u @ direction).std() or 1.0)


def steepest_directions(
    candidate: Candidate, blocks: list[Block], count: int, engine: Engine
) -> np.ndarray:
    """Give the leading eigenvectors of the outer product of the posterior mean's gradients."""
    backend, kernel = engine.backend, candidate.covariance()
    assert isinstance(kernel, Stationary)
    stretch = kernel.stretch[0]

    def outer_product(block: Block) -> np.ndarray:
        lower = noisy_factor(kernel(block.z), candidate.noise / block.weights)
        if lower is None:
            return np.zeros((len(stretch), len(stretch)))
        alpha = backend.solve_lower(lower, backend.solve_lower(lower, block.Y), transposed=True)
        gradients = backend.to_numpy(kernel.input_gradients(block.z, alpha)[:, : block.n_near])
        return NUMPY.gram(gradients.reshape(-1, len(stretch)) / stretch)

    vectors = np.linalg.eigh(sum(engine.map(outer_product, blocks), np.zeros(1))).eigenvectors
    directions = vectors[:, ::-1][:, :count] * stretch[:, None]
    # The sign of an eigenvector is arbitrary, and would change how rows are cut into blocks.
    return directions * np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(count)])
