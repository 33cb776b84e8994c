"""A variance to add to the function's, for rows that have no normal errors to calibrate."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from phimap.gp.likelihoods.base import Latent, Likelihood
from phimap.gp.rows import Rows

# This is the largest deviation that may be added, in units of a large step of the latent function.
_MOST = 3.0


def added_variance(likelihood: Likelihood, held: Rows, latent: Latent, unit: float = 1.0) -> float:
    """Give the one under which held-out rows are likeliest: that between groups, for example."""
    # Each copy of a row is a new draw. As one row of their weight, they would share one error.
    single, weights = replace(held, weights=np.ones(len(held))), held.weights / held.weights.mean()

    def loss(deviation: float) -> float:
        wider = latent._replace(variance=latent.variance + (unit * deviation) ** 2)
        return -weights @ likelihood.sites(single, wider).log_density

    best = minimize_scalar(loss, bounds=(0, _MOST), method="bounded", options={"xatol": 1e-6})
    return float(unit * best.x) ** 2 if best.fun < loss(0) - 1 else 0.0
