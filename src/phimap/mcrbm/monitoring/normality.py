"""Two densities of normal running, since a fault can show in either of two ways.

Gaussians, one for each mode, see a relation between columns break, however thin it was. An mcRBM of
the columns as they are sees a row leave the region of the others.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from phimap.mcrbm.estimator import McRBM
from phimap.mcrbm.model.incomplete import gaussian_of
from phimap.mcrbm.sampling.flats import Restricted, flats_of_columns
from phimap.mcrbm.sampling.jumps import Mixture, log_density

_RIDGE = 1e-4  # the least variance of a mode, as a share of a column's
_ROUNDS_WITH_GAPS = 3


def completed(mixture: Mixture, Z: np.ndarray, rng: Any = None) -> np.ndarray:
    """Fill gaps with their expected values or, given a generator, with draws."""
    Z, gappy = Z.copy(), np.flatnonzero(np.isnan(Z).any(axis=1))
    for flats in flats_of_columns(Z[gappy], len(mixture.shares) * Z.shape[1]):
        own, (n, _, g) = Restricted.of(mixture, flats), flats.bases.shape
        drawn = rng and own.draw(rng.random((1, n)), rng.standard_normal((1, n, g)))
        Z[gappy[flats.rows]] = drawn[0] if rng else own.mean()
    return Z


def energy_of(mixture: Mixture, Z: np.ndarray, filled: np.ndarray | None = None) -> np.ndarray:
    """Give minus the log density, to a constant; for a row with gaps, about its expectation."""
    # Each gap is put at its peak, and a real value would lie half a nat below that on average.
    filled = completed(mixture, Z) if filled is None else filled
    return np.isnan(Z).sum(axis=1) / 2 - log_density(filled, *mixture.exact_terms)


def one_mode(Z: np.ndarray) -> Mixture:
    """Fit a Gaussian."""
    mean, covariance, _ = gaussian_of(Z)
    root = np.linalg.cholesky(covariance + _RIDGE * np.eye(len(mean)))
    return Mixture(np.ones(1), mean[None], root[None])


def modes_of(Z: np.ndarray, count: int, first: Mixture, rng: np.random.Generator) -> Mixture:
    """Fit several Gaussians. Gaps are drawn from the last fit, and at first from `first`."""
    fit = GaussianMixture(count, reg_covar=_RIDGE, warm_start=True, random_state=0)
    for _ in range(_ROUNDS_WITH_GAPS if np.isnan(Z).mean() > 0.01 else 1):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit.fit(completed(first, Z, rng))
        first = Mixture(fit.weights_, fit.means_, np.linalg.cholesky(fit.covariances_))
    return first


@dataclass(frozen=True)
class Normality:
    """The densities of standardised rows, each of which comes before its past."""

    modes: Mixture
    forecast: np.ndarray  # (past columns + 1, d)  a linear one, with its constant last
    errors: np.ndarray  # (d,)  its deviations
    rbm: McRBM  # of a row's departure from that forecast, which does not drift as the row may
    level: float  # the training rows' median free energy, which stands in for log Z

    @classmethod
    def of(cls, Z: np.ndarray, d: int, modes: Mixture, rbm: McRBM) -> "Normality":
        """Fit the forecast, and a copy of the mcRBM."""
        Z = completed(modes, Z, np.random.default_rng(0))
        past = np.c_[Z[:, d:], np.ones(len(Z))]
        forecast = np.linalg.lstsq(past, Z[:, :d], rcond=1e-6)[0]
        errors = np.sqrt(np.var(Z[:, :d] - past @ forecast, axis=0) + _RIDGE)
        own = cls(modes, forecast, errors, clone(rbm), 0.0)
        departures = own._departures(Z)
        return replace(own, level=np.median(own.rbm.fit(departures).free_energy(departures)))

    def _departures(self, Z: np.ndarray) -> np.ndarray:
        d = len(self.errors)
        return (Z[:, :d] - Z[:, d:] @ self.forecast[:-1] - self.forecast[-1]) / self.errors

    def energies(self, Z: np.ndarray) -> np.ndarray:
        """Give each row's under both densities: (rows, 2)."""
        of_modes = energy_of(self.modes, Z, filled := completed(self.modes, Z))
        return np.c_[of_modes, self.rbm.free_energy(self._departures(filled)) - self.level]

    def blame(self, Z: np.ndarray) -> np.ndarray:
        """Give how far the energy falls if one value is replaced by its best guess from the rest.

        It is the mean of two falls: given the past, which shows a fault that has just begun, and
        without it, which shows one that has lasted.
        """
        d, modes, filled = len(self.errors), self.modes, completed(self.modes, Z)
        alone = Mixture(modes.shares, modes.means[:, :d], modes.roots[:, :d, :d])
        falls = _falls(self.modes, filled)[:, :d] + _falls(alone, filled[:, :d])
        return np.where(np.isnan(Z[:, :d]), 0, falls / 2)


def _falls(mixture: Mixture, Z: np.ndarray) -> np.ndarray:
    standard = (Z - mixture.means[:, None]) @ mixture.inverses.mT
    logs = (mixture.logs[:, None] - np.vecdot(standard, standard) / 2)[..., None]
    gains = (standard @ mixture.inverses) ** 2 / (2 * (mixture.inverses**2).sum(axis=1))[:, None]
    return np.asarray(logsumexp(logs + gains, axis=0) - logsumexp(logs, axis=0))
