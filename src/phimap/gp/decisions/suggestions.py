"""What to measure next, by the logarithm of the expected improvement of the latent function.

Its stable form is that of Ament and others, "Unexpected improvements to expected improvement"
(2023). Rows that are chosen or under way count as known, at the model's own prediction.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import erfcx, ndtr

from phimap.compute.engine import Engine
from phimap.gp.decisions.stored import original_rows, query_keys, row_keys
from phimap.gp.factor import NOISE_FLOOR
from phimap.gp.model import Model
from phimap.gp.posteriors.base import Observed, Outlook

_BEST_ROWS = 256  # those with the best targets, among which the best prediction is sought
_SPREAD, _NEARBY = 512, 256  # candidates all over the bounds, and about the best rows
_CENTRES, _STARTS, _EVALUATIONS = 4, 8, 30
_STEP = 1e-6  # of the differences that give the gradient, as a share of the bounds


def log_improvement(gain: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Give ``log E max(f, 0)`` for a normal f with the mean `gain`."""
    u = gain / deviation
    above, below = np.maximum(u, -1), np.clip(u, -1e6, -1)
    plain = np.log(np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi) + above * ndtr(above))
    mills = np.log1p(below * np.sqrt(np.pi / 2) * erfcx(-below / np.sqrt(2)))
    return np.log(deviation) + np.where(u > -1, plain, mills - (u**2 + np.log(2 * np.pi)) / 2)


@dataclass(frozen=True)
class Acquisition:
    """The expected improvement, averaged over a model's draws of the settings."""

    model: Model
    outlook: Outlook
    sign: float  # 1 to maximise
    best: np.ndarray  # (draws,)  the best prediction at a known row, times the sign
    leaders: np.ndarray  # some known rows, in the data's units, the best first
    known: np.ndarray  # the keys of the rows that are measured or under way

    @classmethod
    def of(cls, model: Model, maximize: bool, options: np.ndarray, engine: Engine) -> "Acquisition":
        """Start from the model's rows; if it keeps none, from the best of some `options`."""
        sign = 1.0 if maximize else -1.0
        outlook = model.fitted.outlook(replace(engine, verbose=False))
        if len(model.rows):
            z, Y, _ = model.rows.whole()
            known, z = row_keys(model, z), z[np.argsort(-sign * Y[:, 0])[:_BEST_ROWS]]
            options = original_rows(model, z)
        else:
            known, z = np.empty(0, np.uint64), model.settings.inputs(options)
        means = sign * outlook(z)[0]
        leaders = options[np.argsort(-means.mean(axis=0))]
        return cls(model, outlook, sign, means.max(axis=1), leaders, known)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Give its logarithm at some rows."""
        mean, variance = self.outlook(self.model.settings.inputs(X))
        deviation = np.sqrt(variance + NOISE_FLOOR / 100)
        each = log_improvement(self.sign * mean - self.best[:, None], deviation)
        return np.logaddexp.reduce(each, axis=0) - np.log(len(each))

    def is_known(self, X: np.ndarray) -> np.ndarray:
        """Mark the rows that are measured or under way."""
        return np.isin(query_keys(self.model, self.model.settings.inputs(X)), self.known)

    def given(self, X: np.ndarray) -> "Acquisition":
        """Take the function at some rows to be what is predicted there."""
        z = self.model.settings.inputs(X)
        mean, variance = self.outlook(z)
        noise = 1e-4 * variance + 100 * NOISE_FLOOR
        rows = [Observed(z, own[:, None], each) for own, each in zip(mean, noise, strict=True)]
        return replace(
            self,
            outlook=self.outlook.given(rows),
            best=np.maximum(self.best, (self.sign * mean).max(axis=1)),
            known=np.r_[self.known, row_keys(self.model, z)],
        )


def among(acquisition: Acquisition, candidates: np.ndarray, n: int) -> np.ndarray:
    """Choose n different candidates in turn. Measured ones are repeated only for want of others."""
    chosen: list[int] = []
    left, is_known = np.arange(len(candidates)), acquisition.is_known(candidates)
    for _ in range(n):
        if chosen:
            acquisition = acquisition.given(candidates[chosen[-1:]])
        chosen.append(left[np.lexsort([-acquisition(candidates[left]), is_known[left]])[0]])
        left = left[left != chosen[-1]]
    return candidates[chosen]


def within(
    acquisition: Acquisition, bounds: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Choose n rows in turn, each by refining the best of many candidates."""
    low, high = bounds.T
    free = np.flatnonzero(high > low)
    extent, chosen = (high - low)[free], np.empty((0, len(low)))

    def rows(unit: np.ndarray) -> np.ndarray:
        X = np.tile(low, (len(unit), 1))
        X[:, free] += unit * extent
        return X

    def value(unit: np.ndarray) -> np.ndarray:
        return acquisition(rows(unit))

    centres = (acquisition.leaders[:_CENTRES] - low)[:, free] / extent
    for _ in range(n):
        if len(chosen):
            acquisition = acquisition.given(chosen[-1:])
        radii = 10 ** rng.uniform(-2.5, -0.5, (_NEARBY, 1))
        nearby = rng.choice(centres, _NEARBY) + radii * rng.normal(size=(_NEARBY, len(free)))
        kinds = rng.random((_SPREAD, len(free))), np.clip(nearby, 0, 1)
        starts = np.vstack([unit[np.argsort(-value(unit))[: _STARTS // 2]] for unit in kinds])
        found = np.minimum(rows(np.vstack([_refined(value, starts), starts])), high)
        chosen = np.vstack([chosen, among(acquisition, found, 1)])
    return chosen


def _refined(value: Callable[[np.ndarray], np.ndarray], starts: np.ndarray) -> np.ndarray:
    """Climb from all starts in the unit cube at once, with one prediction for each step."""
    n, d = starts.shape
    stencil = _STEP * np.vstack([np.zeros(d), np.eye(d)])
    best, highest = starts.copy(), np.full(n, -np.inf)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        points = flat.reshape(n, d)
        values = value((points[:, None] + stencil).reshape(-1, d)).reshape(n, d + 1)
        better = values[:, 0] > highest
        best[better], highest[better] = points[better], values[better, 0]
        # The logarithm falls with the square of the distance, and one stray start would rule all.
        values = np.arcsinh(values - ceiling)
        return -values[:, 0].sum(), (values[:, :1] - values[:, 1:]).ravel() / _STEP

    ceiling, options = value(starts).max(), {"maxfun": _EVALUATIONS, "ftol": 1e-4}
    minimize(loss, starts.ravel(), jac=True, bounds=[(0, 1)] * starts.size, options=options)
    return best
