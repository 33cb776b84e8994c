"""Combinations of columns that the target follows, which one scale per column cannot express.

A direction is a column of coefficients on a candidate's columns, in units of its length scales.
"""

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.gp.rows import Rows
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.marginal import Blocks, noisy_factor


def ridge_directions(candidate: Candidate, rows: Rows) -> np.ndarray:
    """Give the direction of a ridge regression, at the shortest scale; none for many targets."""
    u = candidate.inputs(rows.X)
    if rows.Y.shape[1] > 1:
        return np.empty((u.shape[1], 0))
    u -= u.mean(axis=0)
    direction = np.linalg.solve(NUMPY.gram(u) / len(u) + 1e-5 * np.eye(u.shape[1]), u.T @ rows.Y)
    return direction * np.exp(candidate.stretch.log[0].max()) / ((u @ direction).std() or 1.0)


def steepest_directions(
    candidate: Candidate, blocks: Blocks, count: int, engine: Engine
) -> np.ndarray:
    """Give the leading eigenvectors of the outer product of the posterior mean's gradients."""
    backend, kernel = engine.backend, candidate.named_kernel()
    stretch = kernel.stretch[0]
    noise = candidate.noise * blocks.rows.noise if blocks.site_noise is None else blocks.site_noise

    def gradients(which: slice) -> np.ndarray:
        rows = blocks.rows.take(which)
        lower = noisy_factor(kernel(rows.z), noise[which])
        alpha = backend.solve_lower(lower, backend.solve_lower(lower, rows.Y), transposed=True)
        return backend.to_numpy(kernel.input_gradients(rows.z, alpha)).swapaxes(1, 2)

    near = np.concatenate(list(engine.map(gradients, blocks.stacks(engine))))[blocks.is_near]
    # A block that does not factorise has no say.
    outer = NUMPY.gram(np.nan_to_num(near).reshape(-1, len(stretch)) / stretch)
    vectors = np.linalg.eigh(outer).eigenvectors
    directions = vectors[:, ::-1][:, :count] * stretch[:, None]
    # The sign of an eigenvector is arbitrary, and would change how rows are cut into blocks.
    return directions * np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(count)])
