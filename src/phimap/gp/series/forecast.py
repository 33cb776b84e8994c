"""A series' forecast by the Kalman filter. It is the exact posterior's, in a fifth of the time."""

from dataclasses import replace
from typing import cast

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.gp.kalman.filter import innovations
from phimap.gp.posteriors.average import Draw
from phimap.gp.posteriors.base import Moments, Observed
from phimap.gp.settings import Settings
from phimap.kernels.markov import Markov


def forecast(settings: Settings, rows: Observed, z: np.ndarray) -> Moments:
    """Give the means and the variances at queries that follow some rows, which are in order."""
    best, n = cast(Markov, settings.kernel), len(rows.z)
    draws = settings.draws or (Draw(best, settings.parts.deviations, 1.0, 1.0),)
    order = np.argsort(z[:, best.column])
    points = np.vstack([rows.z, z[order]])
    phases = points[:, best.column, None] * best.frequencies
    psi = replace(settings.parts, deviations=np.ones(settings.parts.size))(points)
    features = np.hstack(
        [np.ones((len(psi), len(best.rates))), np.cos(phases), np.sin(phases), psi]
    )

    variances, rates = np.zeros((2, features.shape[1], len(draws)))
    for s, draw in enumerate(draws):
        kernel = cast(Markov, draw.kernel)
        variances[:, s] = np.concatenate(
            [kernel.variances, *[kernel.drifts] * 2, draw.deviations**2]
        )
        rates[: -psi.shape[1], s] = kernel.drift_rate
        rates[: len(kernel.rates), s] = kernel.rates
    noise = np.outer(np.append(rows.noise, np.zeros(len(z))), [draw.noise for draw in draws])
    errors, totals = innovations(points[:, best.column], features, rows.Y, noise, variances, rates)

    out = Moments.empty(len(z), rows.Y.shape[1], NUMPY)
    out.mean[order] = -errors[n:].mean(axis=2)
    out.variance[order] = np.maximum(totals[n:], 0).mean(axis=1) + errors[n:].var(axis=2).mean(
        axis=1
    )
    # This is what the last row alone would leave of the kernel's variance.
    out.kernel_variance[:] = 1 - (best(z, rows.z[-1:])[:, 0] / best.variance) ** 2
    return out
