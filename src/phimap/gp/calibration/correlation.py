"""The correlation of targets that share a kernel: their joint covariance is ``K ⊗ B``."""

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.gp.factor import add_to_diagonal, factorise
from phimap.gp.rows import Rows
from phimap.gp.settings import Settings

_MOST_TARGETS = 1000  # past this, the matrix would outweigh the model


def target_correlation(settings: Settings, rows: Rows) -> np.ndarray | None:
    """Give B's correlation, from ``Yᵀ K⁻¹ Y``. One more row, with none, keeps it below 1."""
    if not 1 < rows.Y.shape[1] <= _MOST_TARGETS:
        return None
    z, Y, noise = settings.observe(rows)[0]
    prior = settings.covariance(z)
    whitened = NUMPY.solve_lower(
        factorise(add_to_diagonal(prior, noise + 1e-14 * prior.trace())), Y
    )
    whitened /= np.linalg.norm(whitened, axis=0) + 1e-300
    correlation = whitened.T @ whitened * len(Y) / (len(Y) + 1)
    np.fill_diagonal(correlation, 1)
    return correlation
