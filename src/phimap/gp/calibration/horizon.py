"""How much the variance of the filter's forecast must grow with the distance ahead."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from phimap.compute.backend import NUMPY
from phimap.gp.factor import add_to_diagonal, factorise
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.rows import Rows
from phimap.gp.settings import Settings

_ORIGINS = np.linspace(0.5, 0.92, 8)  # as shares of the rows
_LEAST_NOISE = 1e-14
_FARTHEST = 0.25  # as a share of the span
# Errors from one origin, and from origins that overlap, are far from independent. All of them
# together count as so many, against a prior that the model's own variance is right.
_N_INDEPENDENT = 12
# The errors of a growing series grow too. This is the prior deviation of the logarithm of their
# variance's growth over the span: a wider one follows faster growth, and also one bad last year.
_GROWTH = 20.0


@dataclass(frozen=True)
class Horizon:
    """The added variance is ``a·h + b·h²`` at a distance h past the last row."""

    last: float  # the last row's time, as z has it
    span: float  # the unit of h
    rates: np.ndarray  # (2,)  a and b, in the units of f's variance

    @classmethod
    def fit(cls, settings: Settings, rows: Rows) -> "Horizon":
        """Forecast later rows from earlier ones at several origins, under the same settings.

        With the rows in order of time, one Cholesky factor holds the errors from all origins.
        """
        rows = rows[np.argsort(rows.X[:, settings.inputs.time], stable=True)]
        z, Y, noise = settings.observe(rows)[0]
        time = z[:, settings.inputs.time]
        span = float(np.ptp(time)) or 1.0
        prior = settings.covariance(z)
        # Without noise, a trend's large variance would leave the matrix singular to rounding.
        lower = factorise(add_to_diagonal(prior, noise + _LEAST_NOISE * prior.trace()))
        innovations, found = NUMPY.solve_lower(lower, Y), []
        for origin in np.unique((_ORIGINS * len(rows)).astype(int)):
            ahead = (time[origin:] - time[origin - 1]) / span
            age = np.full_like(ahead, (time[-1] - time[origin - 1]) / span)
            unseen = lower[origin:, origin:]
            squares = ((unseen @ innovations[origin:]) ** 2).mean(axis=1)
            each = np.array([ahead, squares, np.vecdot(unseen, unseen), age])
            found.append(each[:, (ahead > 0) & (ahead <= _FARTHEST)])
        ahead, squares, variance, age = np.hstack(found)
        if len(ahead) < _N_INDEPENDENT:
            return cls(time[-1], span, np.zeros(2))
        unit = np.median(variance) / np.median(ahead) ** np.array([1, 2])
        terms = ahead[:, None] ** [1, 2] * unit

        recency, share = age.mean() - age, _N_INDEPENDENT / (2 * len(age))

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            """Of log(1 + rate) for each term, and of the rates' growth from origin to origin."""
            grown = terms * np.exp(x[2] * recency)[:, None]
            total = variance + (added := grown @ np.expm1(x[:2]))
            slopes = share * (1 - squares / total) / total
            gradient = [*(slopes @ grown * np.exp(x[:2]) + 1), slopes @ (added * recency)]
            gradient[2] += x[2] / _GROWTH**2
            prior = x[0] + x[1] + (x[2] / _GROWTH) ** 2 / 2
            return share * np.sum(np.log(total) + squares / total) + prior, np.array(gradient)

        # The errors of a logarithm do not grow with the level, so only the normal likelihood lets
        # them.
        growth = 50 * (settings.likelihood == NORMAL)
        if (loss(x := np.zeros(3))[1] < 0).any():  # mostly the model's own variance is enough
            x = minimize(loss, x, jac=True, bounds=[(0, 50), (0, 50), (0, growth)]).x
        return cls(time[-1], span, np.expm1(x[:2]) * np.exp(x[2] * age.mean()) * unit)

    def after(self, time: np.ndarray) -> "Horizon":
        """Give the horizon of a model that has seen rows at these times as well."""
        return replace(self, last=time.max(initial=self.last))

    def added(self, time: np.ndarray) -> np.ndarray:
        """Give the variance to add at some times."""
        h = np.maximum((time - self.last) / self.span, 0)
        return h * (self.rates[0] + h * self.rates[1])
