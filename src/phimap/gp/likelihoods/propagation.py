"""Expectation propagation: each row's site is matched to its cavity, until all agree.

A site is a normal row that stands for one that is not. A cavity is the other rows' prediction.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from phimap.gp.likelihoods.base import Latent, Likelihood, Sites
from phimap.gp.rows import Rows
from phimap.kernels.base import Scaling

# In the latent's units. A longer first step overshoots for a rare class, and then diverges.
_LONGEST_STEP = 1.5


def first_cavities(n_rows: int, mean: np.ndarray) -> np.ndarray:
    """Give the cavities to start from, when nothing is known but a prior mean."""
    return np.tile([mean[0], 1.0], (n_rows, 1))


def as_cavities(targets: Scaling, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Give cavities in the latent's own units, from moments in those of the scaled targets."""
    scale = targets.scale[0]
    return np.column_stack([targets.center[0] + scale * mean.ravel(), scale**2 * variance.ravel()])


def scaled_sites(likelihood: Likelihood, targets: Scaling, rows: Rows, noise: float) -> Sites:
    """Give the sites at the rows' cavities, in the units of the scaled targets, as `noise` is."""
    assert rows.cavities is not None
    mean, variance, unit = rows.cavities[:, :1], rows.cavities[:, 1:], targets.scale[0] ** 2
    cavity = Latent(mean, variance, np.full_like(mean, noise * unit))
    sites = likelihood.sites(rows, cavity)
    return Sites(targets(sites.targets), sites.noise / unit, sites.log_density)


def site_density(sites: Sites, targets: Scaling, cavities: np.ndarray) -> float:
    """Give the log density of the sites' targets, each under its cavity."""
    errors = sites.targets - targets(cavities[:, :1])
    variance = sites.noise + cavities[:, 1] / targets.scale[0] ** 2
    return -np.sum(errors[:, 0] ** 2 / variance + np.log(2 * np.pi * variance)) / 2


def propagated(
    rows: Rows, left_out: Callable[[Rows], np.ndarray], sweeps: int, tolerance: float
) -> Rows:
    """Move the rows' cavities to those that their sites give, until moves are below `tolerance`."""
    for _ in range(sweeps):
        old, new = rows.cavities, left_out(rows)
        assert old is not None
        longest = _LONGEST_STEP + np.abs(old[:, 0] - old[:, 0].mean()) / 2
        step = np.clip(new[:, 0] - old[:, 0], -longest, longest)
        rows = replace(rows, cavities=np.column_stack([old[:, 0] + step, new[:, 1]]))
        if np.mean(step**2 / (1 + new[:, 1])) < tolerance**2:
            break
    return rows
