"""Expectation propagation: each row's site is matched to its cavity, until all agree.

A site is a normal row that stands for one that is not. A cavity is the other rows' prediction.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from phimap.gp.likelihoods.base import Latent, Likelihood, Sites, Units
from phimap.gp.rows import Rows
from phimap.kernels.base import Scaling

# In the latent's units. A longer first step overshoots for a rare class, and then diverges.
_LONGEST_STEP = 1.5
LEAST_PRECISION = 1e-5
"""Of a site. A row far on the right side of a boundary says little, and rounding could say less."""


def first_cavities(n_rows: int, mean: np.ndarray, deviation: float = 1.0) -> np.ndarray:
    """Give the cavities to start from, when nothing is known but a prior mean."""
    return np.tile([*mean, deviation**2], (n_rows, 1))


def as_cavities(targets: Scaling, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Give cavities in the latent's own units, from moments in those of the scaled targets."""
    mean = targets.center + targets.scale * mean.reshape(variance.size, -1)
    return np.column_stack([mean, targets.scale[0] ** 2 * variance.ravel()])


def scaled_sites(likelihood: Likelihood, targets: Scaling, rows: Rows, noise: float) -> Sites:
    """Give the sites at the rows' cavities, in the units of the scaled targets, as `noise` is."""
    assert rows.cavities is not None
    mean, variance, unit = rows.cavities[:, :-1], rows.cavities[:, -1:], targets.scale[0] ** 2
    sites = likelihood.sites(rows, Latent(mean, variance, np.full_like(variance, noise * unit)))
    return sites._replace(targets=targets(sites.targets), noise=sites.noise / unit)


def site_density(sites: Sites, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Give the log density of each site's targets under its cavity."""
    errors, total = sites.targets - mean, sites.noise + variance[:, 0]
    return -(np.vecdot(errors, errors) / total + sites.rank * np.log(2 * np.pi * total)) / 2


def beyond_sites(sites: Sites, targets: Scaling, cavities: np.ndarray) -> float:
    """Give what the real rows' log density has beyond that of their scaled sites."""
    cavity = targets(cavities[:, :-1]), cavities[:, -1:] / targets.scale[0] ** 2
    return np.sum(sites.log_density - site_density(sites, *cavity))


def towards(old: np.ndarray, new: np.ndarray, unit: float = 1.0) -> np.ndarray:
    """Move latent means towards new ones, by longer steps where they are far out already."""
    longest = unit * _LONGEST_STEP + np.abs(old - old.mean(axis=0)) / 2
    return old + np.clip(new - old, -longest, longest)


def propagated(
    rows: Rows, left_out: Callable[[Rows], np.ndarray], sweeps: int, tolerance: float, units: Units
) -> Rows:
    """Move the rows' cavities to those that their sites give, until moves are below `tolerance`."""
    for _ in range(sweeps):
        old, new = rows.cavities, left_out(rows)
        assert old is not None
        mean, variance = towards(old[:, :-1], new[:, :-1], units.step), new[:, -1:]
        rows = replace(rows, cavities=np.hstack([mean, variance]))
        if np.mean((mean - old[:, :-1]) ** 2 / (units.precision**2 + variance)) < tolerance**2:
            break
    return rows
