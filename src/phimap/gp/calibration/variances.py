"""Variances that follow the local error, and interval widths, both fitted on held-out rows.

A stationary GP is equally wrong everywhere; real errors are not. The leave-one-out errors of a
query's nearest rows tell how wrong the model is there.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import stdtrit

from phimap.compute.threads import blas_settings
from phimap.gp.calibration.tails import slopes_of
from phimap.gp.factor import NOISE_FLOOR
from phimap.gp.posteriors.base import Moments
from phimap.gp.posteriors.fading import N_WINDOWS
from phimap.gp.questions.future import Future

# In the factor (c₀ + Σ cᵢ Eᵢ)^γ · v^δ, the parameters are the logarithms of the c's, γ and δ.
_START = np.array([np.log(0.3), *np.log([0.05, 0.15, 0.25, 0.25]), 1.0, 0.0])
_PRIOR_PRECISION = np.array([0.25, *[0.5] * N_WINDOWS, 20.0, 20.0])
_BOUNDS = [(-20, 20)] * (N_WINDOWS + 1) + [(0, 1.5), (-0.8, 1)]


def held_out_share(novelty: np.ndarray, high: float) -> np.ndarray:
    """Give how far held-out rows speak for each query: 1 up to their `high`, 0 at the prior."""
    high = max(high, NOISE_FLOOR)
    beyond = np.maximum(novelty, high)
    to_prior = np.maximum(1 - (beyond - high) / max(1 - high, 1e-9), 0)
    return (high / beyond * to_prior)[:, None]


@dataclass(frozen=True)
class Calibration:
    """A factor on each query's variance, and the spread of the errors that are left.

    Both fade to the plain GP's where the function is less certain than at the held-out rows.
    """

    parameters: np.ndarray  # (t, windows + 3)
    noise: float
    typical: float  # the held-out rows' median variance, with noise
    low: float  # and their lowest and 99th percentile variance of the function
    high: float
    scores: np.ndarray  # (held-out rows, t)  sorted absolute standardised errors

    @classmethod
    def fit(
        cls, held: Moments, Y: np.ndarray, own_noise: np.ndarray, noise: float
    ) -> "Calibration":
        """Fit by the normal likelihood of held-out targets, whose noise variances are given."""
        low, middle, high = np.percentile(held.variance, [0, 50, 99])
        noise = max(noise, NOISE_FLOOR)
        squares = (Y - held.mean) ** 2 / (held.variance + own_noise)[:, None]
        level = np.log((held.variance.clip(low, high) + noise) / (middle + noise))
        parameters = np.array(
            [_fit_one(held.local_errors[:, t], level, squares[:, t]) for t in range(Y.shape[1])]
        )
        scores = np.sqrt(
            squares / np.exp(_log_factor(parameters, held.local_errors, level[:, None]))
        )
        return cls(parameters, noise, middle + noise, low, high, np.sort(scores, axis=0))

    @classmethod
    def of_forecasts(cls, held: Moments, Y: np.ndarray, own_noise: np.ndarray) -> "Calibration":
        """Fit one factor. A forecast's errors go together, so they can show no more than that.

        For the same reason they are pooled with as many errors from the t that tuning assumed.
        """
        squares = (Y - held.mean) ** 2 / (held.variance + own_noise)[:, None]
        assumed = stdtrit(Future.degrees, np.linspace(0.5, 1, len(Y) + 2)[1:-1, None])
        parameters = np.tile([0, *[-700] * N_WINDOWS, 1.0, 0], (Y.shape[1], 1))
        squares = np.vstack([squares, np.broadcast_to(assumed**2, Y.shape)])
        parameters[:, 0] = np.log(factor := squares.mean(axis=0))
        return cls(parameters, 1.0, 1.0, 0.0, 1e30, np.sort(np.sqrt(squares / factor), axis=0))

    def factor(self, moments: Moments) -> np.ndarray:
        """Give the multiple of each query's variance: (q, t)."""
        level = np.log((moments.variance.clip(self.low, self.high) + self.noise) / self.typical)
        full = np.exp(_log_factor(self.parameters, moments.local_errors, level[:, None]))
        share = held_out_share(moments.variance, self.high)
        return share * full + (1 - share)

    def slopes(self, moments: Moments, is_curved: bool) -> np.ndarray:
        """Give the shape of each query's errors, as `tails` describes it: (q, t, pieces)."""
        own = self._slopes[is_curved]
        return 1 + held_out_share(moments.variance, self.high)[..., None] * (own - 1)

    @cached_property
    def _slopes(self) -> list[np.ndarray]:
        return [slopes_of(self.scores, is_curved) for is_curved in (False, True)]


def _log_factor(parameters: np.ndarray, local_errors: np.ndarray, level: np.ndarray) -> np.ndarray:
    shares = np.exp(parameters[..., :-2])
    blend = shares[..., 0] + np.vecdot(local_errors, shares[..., 1:])
    return parameters[..., -2] * np.log(blend) + parameters[..., -1] * level


@blas_settings()
def _fit_one(local_errors: np.ndarray, level: np.ndarray, squares: np.ndarray) -> np.ndarray:
    terms = np.column_stack([np.ones_like(level), local_errors])

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_factor = _log_factor(parameters, local_errors, level)
        scaled = squares * np.exp(-log_factor)
        parts = terms * np.exp(parameters[:-2])
        blend = parts.sum(axis=1)
        slopes = np.column_stack([parameters[-2] * parts / blend[:, None], np.log(blend), level])
        pull = _PRIOR_PRECISION * (parameters - _START)
        loss = (log_factor + scaled).sum() + pull @ (parameters - _START)
        return loss / len(level), ((1 - scaled) @ slopes + 2 * pull) / len(level)

    options = {"ftol": 1e-14, "gtol": 1e-9}
    return minimize(objective, _START, jac=True, bounds=_BOUNDS, options=options).x
