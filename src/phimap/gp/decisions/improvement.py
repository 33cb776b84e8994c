"""What a row is worth measuring: its expected improvement, times its chance to meet all limits.

With several aims the improvement is that of the hypervolume, summed over the boxes that no row
dominates. One aim is the case of a single box. The logarithm's stable form is that of Ament and
others, "Unexpected improvements to expected improvement" (2023), and the factor for noise is that
of Huang and others' augmented expected improvement (2006).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erfcx, log_ndtr, logsumexp, ndtr

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.gp.factor import NOISE_FLOOR
from phimap.gp.posteriors.base import Moments, Observed, Surrogate
from phimap.gp.predictive import Predictive

_MOST_BOXES = 1000
_LATENT = np.linspace(-12, 12, 481)  # where the link is tabulated, in standard deviations


def log_improvement(gain: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Give ``log E max(f, 0)`` for a normal f with the mean `gain`."""
    u = gain / deviation
    above, below = np.maximum(u, -1), np.clip(u, -1e6, -1)
    plain = np.log(np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi) + above * ndtr(above))
    mills = np.log1p(below * np.sqrt(np.pi / 2) * erfcx(-below / np.sqrt(2)))
    return np.log(deviation) + np.where(u > -1, plain, mills - (u**2 + np.log(2 * np.pi)) / 2)


def _log_difference(more: np.ndarray, less: np.ndarray) -> np.ndarray:
    return more + np.log(np.maximum(-np.expm1(np.minimum(less - more, 0)), 1e-300))


def _log_mean(logs: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(logs, axis=-2) - np.log(logs.shape[-2])


@dataclass(frozen=True)
class Result:
    """One measured column: its latent function, which way is better, and its limits."""

    predictive: Predictive
    surrogate: Surrogate
    sign: float  # 1 to maximise, -1 to minimise, and 0 if it is no aim
    link: np.ndarray  # the target's median at each of `_LATENT`
    limits: np.ndarray  # (2,)  on the latent's scale
    least_chance: float = 1e-300  # of meeting them, below which a row is all but ruled out

    @classmethod
    def of(
        cls,
        predictive: Predictive,
        engine: Engine,
        sign: float,
        limits: tuple[float, float] = (-np.inf, np.inf),
    ) -> "Result":
        """Take a fitted model, with limits in the target's units."""
        model = predictive.model

        def link(latent: np.ndarray) -> np.ndarray:
            moments = Moments.empty(len(latent), 1, NUMPY)._replace(mean=latent[:, None])
            with np.errstate(all="ignore"):
                found = predictive.likelihood.quantile(model.settings.latent(moments), np.zeros(1))
            return found[:, 0]

        # The link may have steps and a floor, so each limit's place on it is found by bisection.
        ends = np.zeros(2)
        for step in _LATENT[-1] * 0.5 ** np.arange(1, 45 * np.isfinite(limits).any()):
            low, high = link(ends)
            ends += np.where([low < limits[0], high <= limits[1]], step, -step)
        surrogate = model.fitted.surrogate(replace(engine, verbose=False))
        return cls(
            predictive, surrogate, sign, link(_LATENT), np.where(np.isinf(limits), limits, ends)
        )

    @property
    def noise(self) -> float:
        """The variance of a measurement about the latent function."""
        return self.predictive.model.settings.noise

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Give the latent's means and variances under each draw of the settings: (2, draws, q)."""
        return self.surrogate(self.predictive.model.settings.inputs(X))

    def given(self, X: np.ndarray) -> "Result":
        """Take the function at some rows to be what is predicted there."""
        z = self.predictive.model.settings.inputs(X)
        means, variances = self.surrogate(z)
        mean = means.mean(axis=0)[:, None]
        rows = [Observed(z, mean, 1e-4 * each + 100 * NOISE_FLOOR) for each in variances]
        return replace(self, surrogate=self.surrogate.given(rows))

    def log_chance(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Give the log probability that a measurement meets the limits."""
        low, high = (self.limits[:, None, None] - mean) / np.sqrt(variance + self.noise + 1e-12)
        low, high = np.where(low > 0, [-high, -low], [low, high])  # the lower tail has the digits
        chance = _log_mean(_log_difference(log_ndtr(high), log_ndtr(low)))
        return chance + 100 * np.minimum(chance - np.log(self.least_chance), 0)

    def log_discount(self, variance: np.ndarray) -> np.ndarray:
        """Give ``log(1 - √(noise / (noise + variance)))``, which is low where a row is well known.

        Without this discount, a search under noise measures its best row again and again.
        """
        ratio = variance.mean(axis=0) / max(self.noise, NOISE_FLOOR)
        return np.log(1e-12 - np.expm1(-np.log1p(ratio) / 2))

    def log_lengths(self, mean: np.ndarray, variance: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """Give the log of how far the aim is expected to reach into some (2, boxes) intervals."""
        levels, places = np.unique(sides, return_inverse=True)
        deviation = np.sqrt(variance + NOISE_FLOOR / 100)
        each = log_improvement(self.sign * mean - levels[:-1, None, None], deviation)
        beyond = np.vstack([_log_mean(each), np.full(mean.shape[1], -np.inf)])
        near = np.array([sides[0], np.minimum(sides[1], sides[0] + 1)])
        # Volumes are in the targets' units, so each interval is stretched by the link's slope.
        rise = np.abs(np.subtract(*np.interp(self.sign * near, _LATENT, self.link)))
        slopes = np.log(rise / (near[1] - near[0]) + 1e-300)
        return _log_difference(*beyond[places.reshape(sides.shape)]) + slopes[:, None]


@dataclass(frozen=True)
class Acquisition:
    """The logarithm of a row's worth, averaged over the draws of each model's settings."""

    results: tuple[Result, ...]
    boxes: np.ndarray  # (2, boxes, aims)  corners of what no row dominates, with more as better

    @classmethod
    def of(cls, results: tuple[Result, ...], X: np.ndarray, counts: np.ndarray) -> "Acquisition":
        """Start from measured rows, of which those marked in `counts` are there to be beaten."""
        gains = _gains(results, X)
        worst = gains.min(axis=0) - 0.1 * np.ptp(gains, axis=0) - 1e-6
        if not counts.any():  # any row that meets the limits is a gain, however poor its aims are
            worst = np.minimum(worst, _LATENT[0] + 1)
        everything = np.array([[worst], [np.full_like(worst, np.inf)]])
        return cls(results, _without(everything, gains[counts]))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Score some rows."""
        total, sides = np.zeros((1, len(X))), iter(np.moveaxis(self.boxes, 2, 0))
        # A row is worth measuring if any one aim is in doubt there, so the mildest discount counts.
        discount = np.full(len(X), -np.inf)
        for result in self.results:
            mean, variance = result(X)
            if result.sign:
                total = total + result.log_lengths(mean, variance, next(sides))
                discount = np.maximum(discount, result.log_discount(variance))
            if np.isfinite(result.limits).any():
                total = total + result.log_chance(mean, variance)
        return discount + (total[0] if len(total) == 1 else logsumexp(total, axis=0))

    def given(self, X: np.ndarray) -> "Acquisition":
        """Count rows that are chosen or under way as known, at the models' own predictions."""
        counts = np.ones(len(X), bool)
        for result in self.results:
            if np.isfinite(result.limits).any():
                mean = result(X)[0].mean(axis=0)
                counts &= (result.limits[0] <= mean) & (mean <= result.limits[1])
        boxes = _without(self.boxes, _gains(self.results, X)[counts])
        return Acquisition(tuple(result.given(X) for result in self.results), boxes)


def _gains(results: tuple[Result, ...], X: np.ndarray) -> np.ndarray:
    return np.transpose([each.sign * each(X)[0].mean(axis=0) for each in results if each.sign])


def _without(boxes: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Cut out of the boxes all that some rows dominate."""
    for point in gains[np.argsort(-gains.sum(axis=1))]:
        if (is_cut := (boxes[0] < point).all(axis=1)).any():
            pieces, rest = [boxes[:, ~is_cut]], boxes[:, is_cut]
            for j, level in enumerate(point):
                pieces.append(beyond := rest[:, rest[1, :, j] > level])
                beyond[0, :, j], rest[1, :, j] = level, np.minimum(rest[1, :, j], level)
            boxes = np.hstack(pieces)
            # With many aims the boxes multiply, and the smallest matter least.
            volumes = np.minimum(boxes[1] - boxes[0], 1).prod(axis=1)
            boxes = boxes[:, np.argsort(-volumes)[:_MOST_BOXES]]
    return boxes
