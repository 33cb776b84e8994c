"""The targets' side of the loss: their noise, their power, and sites for rows that need them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phimap.gp.likelihoods.base import Likelihood, Sites
from phimap.gp.likelihoods.power import Power
from phimap.gp.likelihoods.propagation import as_cavities, first_cavities, scaled_sites, towards
from phimap.gp.posteriors.base import left_out
from phimap.gp.rows import Rows
from phimap.gp.settings import Given
from phimap.gp.tuning.marginal import Solved
from phimap.gp.tuning.parameters import VARIANCE_BOUNDS, Parameter, Values
from phimap.kernels.base import Scaling, spread

_NOISE_WIDTH, _NOISE_RATE = 2.5, 2
# Near a logarithm the many small targets decide the fit, though the few large ones hold most of the
# squared error. Censored rows and forecasts are judged otherwise, and may need the logarithm.
_LEAST_POWER = 0.3
_STEP = 1e-5  # of the finite differences by the likelihood's own parameters


@dataclass(frozen=True)
class Targets:
    """Normal rows, scaled to a size of about 1. The parameters are "noise" and "power"."""

    rows: Rows
    likelihood: Likelihood
    scaling: Scaling
    parameters: dict[str, Parameter]
    given_noise: float  # It holds if there is no such parameter.

    def only(self, which: Any) -> "Targets":
        """Give some of several targets."""
        scaling = Scaling(self.scaling.center[which], self.scaling.scale[which])
        rows = replace(self.rows, Y=self.rows.Y[:, which])
        return replace(self, rows=rows, scaling=scaling)

    def noise(self, x: Values) -> float:
        """Give the noise variance of a row of weight 1."""
        return float(np.exp(x["noise"])) if "noise" in x else self.given_noise

    def likelihood_at(self, x: Values) -> Likelihood:
        """Give the likelihood with its power, if it has one."""
        if isinstance(self.likelihood, Power):
            return replace(self.likelihood, power=float(x["power"]))
        return self.likelihood

    def observe(self, x: Values, rows: Rows) -> Sites:
        """Give some rows as normal ones. Their log density is only what the link adds."""
        likelihood = self.likelihood_at(x)
        added = likelihood.log_slopes(rows.Y) if isinstance(likelihood, Power) else np.zeros(1)
        return Sites(self.scaling(likelihood.working(rows)), self.noise(x) / rows.weights, added)

    def moved(self, rows: Rows, seen: Sites, solved: Solved) -> Rows:
        """Give the rows after a sweep of expectation propagation, which normal ones do not need."""
        return rows

    def gradient(
        self, x: Values, rows: Rows, seen: Sites, by_targets: np.ndarray, W: np.ndarray
    ) -> Values:
        """Give the loss's gradient by the parameters, where W is twice that by each row's noise."""
        found = {"noise": W @ seen.noise / 2}
        if "power" in x:
            moved = self.observe(x | {"power": x["power"] + _STEP}, rows)
            change = np.vdot(by_targets, moved.targets - seen.targets)
            found["power"] = (change - np.sum(moved.log_density - seen.log_density)) / _STEP
        return found


@dataclass(frozen=True)
class SiteTargets(Targets):
    """Rows that are not normal. The loss is that of expectation propagation.

    Where the sites agree with each other, its gradient by the covariance is that of the sites as
    normal rows, and by the likelihood's parameters it is that of each row's density under its
    cavity (Rasmussen and Williams, section 5.5.2; Seeger, 2005).
    """

    def observe(self, x: Values, rows: Rows) -> Sites:
        """Give the sites at the rows' cavities."""
        likelihood = self.likelihood_at(x)
        return scaled_sites(likelihood, self.scaling, rows, max(self.noise(x), 1e-12))

    def moved(self, rows: Rows, seen: Sites, solved: Solved) -> Rows:
        """Move each cavity towards what the other sites predict."""
        found = left_out(seen.targets, seen.noise, solved.alpha, solved.precisions)
        old, new = np.asarray(rows.cavities), as_cavities(self.scaling, *found)
        step = self.likelihood.units(self.scaling.scale[0], 1.0).step
        new[:, :-1] = towards(old[:, :-1], new[:, :-1], step)
        return replace(rows, cavities=new)

    def gradient(
        self, x: Values, rows: Rows, seen: Sites, by_targets: np.ndarray, W: np.ndarray
    ) -> Values:
        """Give the loss's gradient by the parameters, at the cavities of a block's solution."""
        if not self.parameters:
            return {}

        def loss(x: Values) -> float:
            likelihood = self.likelihood_at(x)
            link = likelihood.log_slopes(rows.Y) if isinstance(likelihood, Power) else 0
            return -np.sum(self.observe(x, rows).log_density) - np.sum(link * (rows.sides == 0))

        now = loss(x)
        return {k: np.array(loss(x | {k: x[k] + _STEP}) - now) / _STEP for k in self.parameters}


def scaling_of(rows: Rows, given: Given, likelihood: Likelihood) -> Scaling:
    """Give the prior mean, and the targets' root mean square about it."""
    Y, mean = likelihood.working(rows), given.prior_mean
    if mean is None:
        mean = Y[0] + np.average(Y - Y[0], axis=0, weights=rows.weights)
    scale = likelihood.scale(spread(np.vstack([Y, 2 * mean - Y])))
    is_own = given.own_amplitudes and likelihood.is_normal(rows)
    return Scaling(mean, scale if is_own else np.full_like(scale, scale.max()))


def targets_of(rows: Rows, given: Given, likelihood: Likelihood) -> Targets:
    """Give the rows' targets, with a parameter for all that is not given."""
    scaling, is_normal = scaling_of(rows, given, likelihood), likelihood.is_normal(rows)
    unit, parameters = scaling.scale[0] ** 2, {}
    if given.white is not None and given.white.n_dims:
        theta, bounds = (each[0] - np.log(unit) for each in (given.white.theta, given.white.bounds))
        parameters["noise"] = Parameter.of(theta, _NOISE_WIDTH, bounds)
    elif given.noise_variance is None and likelihood.first_noise:
        # The prior describes the noise of a typical row.
        shift = np.log(np.median(rows.weights)) * (likelihood.name != "counts")
        first = np.log(likelihood.first_noise) + shift
        bounds = VARIANCE_BOUNDS + shift
        parameters["noise"] = Parameter.of(
            first, _NOISE_WIDTH, bounds, _NOISE_RATE, rough=given.time is None
        )
    if isinstance(likelihood, Power):
        least = _LEAST_POWER * (is_normal and given.time is None)
        parameters["power"] = Parameter.of(likelihood.power, 0.3, (least, 1))
    noise = (given.noise_variance or 0.0) / unit
    if is_normal:
        return Targets(rows, likelihood, scaling, parameters, noise)
    step = likelihood.units(scaling.scale[0], 1.0).step
    rows = replace(rows, cavities=first_cavities(len(rows), scaling.center, step))
    return SiteTargets(rows, likelihood, scaling, parameters, noise)
