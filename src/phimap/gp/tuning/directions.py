"""Combinations of columns that the target follows, which one scale per column cannot express.

A direction is a column of coefficients on the columns of a candidate's input map.
"""

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.gp.rows import Rows
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.samples import Sample


def ridge_direction(candidate: Candidate, rows: Rows) -> np.ndarray:
    """Give the coefficients of a ridge regression of one target: (d, 1)."""
    u = candidate.inputs(rows.X)
    u -= u.mean(axis=0)
    return np.linalg.solve(NUMPY.gram(u) + 1e-5 * len(u) * np.eye(u.shape[1]), u.T @ rows.Y)


def steepest_directions(
    sample: Sample, candidate: Candidate, stretch: np.ndarray, count: int
) -> np.ndarray:
    """Give the leading eigenvectors of the outer product of the posterior mean's gradients.

    The gradients are taken in the space that `stretch` makes of the columns.
    """
    engine, kernel, blocks = (
        sample.problem.engine,
        candidate.named_kernel(),
        sample.blocks(candidate),
    )
    backend = engine.backend

    def gradients(which: slice) -> np.ndarray:
        rows, lower = blocks.rows.take(which), blocks.factors(kernel, candidate.noise, which)
        alpha = backend.solve_lower(lower, backend.solve_lower(lower, rows.Y), transposed=True)
        return backend.to_numpy(kernel.input_gradients(rows.z, alpha)).swapaxes(1, 2)

    near = np.concatenate(list(engine.map(gradients, blocks.stacks(engine))))[sample.is_near]
    # A block that does not factorise has no say.
    outer = NUMPY.gram(np.nan_to_num(near).reshape(-1, len(stretch)) / stretch)
    vectors = np.linalg.eigh(outer).eigenvectors
    directions = vectors[:, ::-1][:, :count] * stretch[:, None]
    # The sign of an eigenvector is arbitrary, and would change how rows are cut into blocks.
    return directions * np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(count)])
