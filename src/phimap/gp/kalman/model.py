"""A series as a wandering level, a damped slope, a short-lived term and drifting seasons.

The settings are never optimised. They are drawn from their priors, weighed by the Kalman filter's
likelihood, and averaged.
"""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.constants import golden
from scipy.optimize import brentq
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from phimap.features.parts.base import Part, Parts
from phimap.features.parts.series import Season
from phimap.gp.kalman.filter import Innovations, innovations
from phimap.gp.posteriors.base import Observed
from phimap.kernels.markov import Markov

# The mean and the deviation of each setting's logarithm. Times are in rows' steps. The variances
# share a factor that the targets settle, so only their ratios matter.
PRIORS = {
    "noise": (0.0, 2.0),
    "level": (-1.0, 2.0),  # the variance of its step
    "slope": (-4.5, 2.5),
    "slope's time": (2.0, 1.0),
    "lasting slope": (-2.0, 1.5),
    "short term": (0.0, 2.0),
    "short term's time": (2.0, 1.5),
    "season": (1.0, 2.0),  # the variance of the first harmonic
    "season's drift": (-4.0, 2.0),  # and of its step
    "harmonics' decay": (0.3, 0.4),  # the power of the order by which later ones are divided
    "slow slope": (-6.0, 2.5),  # one that lasts about as long as the rows do
    "columns": (1.0, 3.0),  # the variance of the other columns' effects
}
# This nearly flat prior variance is for the constant, a jump and a day's effect.
_UNKNOWN = 1e4
# The level forgets its value over this many spans of the rows. That is nearly a random walk, but
# its variance is finite.
_SPANS = 20
_NOISE_BY_SWITCHES = 15.0  # added to the noise's logarithm, times `Form.switches`
_DRIFTING_HARMONICS = 6  # Later ones keep their shape, which keeps the filter's state small.
_N_EXPONENTIALS = 4
_DRAWS, _FEWEST_EFFECTIVE, _MOST_ROUNDS = 128, 4, 6


@dataclass(frozen=True)
class Form:
    """The parts of a series' model, and the size of the series."""

    parts: tuple[Part, ...]
    step: float  # from row to row, in u
    span: float
    switches: float = 0.0  # the share of steps from 0 to more, or back
    column: int = 0  # the time's
    priors: np.ndarray = field(default_factory=lambda: np.array([*PRIORS.values()]))
    # The overall variance's prior counts as so many errors of this squared size.
    n_typical: int = 0
    typical: float = 0.0

    def settings(self, scores: np.ndarray) -> "Draws":
        """Give the settings at some standard normal scores: (settings, s)."""
        own = dict(
            zip(PRIORS, np.exp(self.priors[:, :1] + self.priors[:, 1:] * scores), strict=True)
        )
        # In intermittent demand, a run of sales or of zeros is mostly chance.
        own["noise"] *= np.exp(_NOISE_BY_SWITCHES * self.switches)
        slow = np.full(scores.shape[1], 1 / (_SPANS * self.span))
        fast = np.maximum(1 / (own["slope's time"] * self.step), 3 * slow)
        decays = np.array([fast, _SPANS * slow])
        # The integral of a slope that decays is the difference of two exponentials.
        slopes = np.array([own["slope"], own["slow slope"]]) / self.step**2
        slopes /= decays * slow * (decays - slow)
        per_step = 1 / (2 * slow * self.step)  # from a step's variance to that of the whole walk
        level = own["level"] * per_step + np.sum(slopes * decays, axis=0)
        variances = np.vstack([level, -slopes * slow, own["short term"]])
        rates = np.vstack([slow, decays, 1 / (own["short term's time"] * self.step)])
        # A season's drift is forgotten over twice the span, so within the rows it is a random walk.
        drift_rate = 1 / (2 * self.span)
        drift = own["season's drift"] / (2 * drift_rate * self.step)
        of_parts, drifting, frequencies = [], [], []
        for part in self.parts:
            sizes, drifts = np.zeros((2, len(part.groups), len(slow)))
            if isinstance(part, Season):
                orders = np.tile(part.frequencies / part.frequencies[0], 2)[:, None]
                sizes += own["season"] / orders ** own["harmonics' decay"]
                drifts += drift / orders * (part.groups < _DRIFTING_HARMONICS)[:, None]
            elif part.name == "slope":
                sizes += own["lasting slope"] / self.step**2
            else:
                sizes += own["columns"] if part.columns.max() >= 0 else _UNKNOWN
            of_parts.append(sizes)
            drifting.append(drifts)
            own_frequencies = getattr(part, "frequencies", np.empty(0))[:_DRIFTING_HARMONICS]
            frequencies.append(own_frequencies)
        harmonics = [each[: len(at)] for each, at in zip(drifting, frequencies, strict=True)]
        kernel = Markov(
            variances,
            rates,
            np.vstack(harmonics),
            np.concatenate(frequencies),
            drift_rate,
            self.column,
        )
        return Draws(kernel, np.vstack(of_parts), np.vstack(drifting), own["noise"])

    def features(self, u: np.ndarray) -> np.ndarray:
        """Give the features whose weights are the filter's states."""
        return np.hstack([np.ones((len(u), _N_EXPONENTIALS)), Parts(self.parts).unscaled(u)])

    def filtered(self, scores: np.ndarray, rows: Observed) -> Innovations:
        """Predict each of some rows in order of time from the earlier ones, under each draw."""
        draws, time = self.settings(scores), rows.z[:, self.column]
        noise = np.outer(rows.noise, draws.noise)
        return innovations(time, self.features(rows.z), rows.Y, noise, *draws.states())


class Draws(NamedTuple):
    """Many settings of one form. All arrays but the frequencies have one more axis, for them."""

    kernel: Markov
    of_parts: np.ndarray  # (p, s)  the variances of the parts' weights
    drifting: np.ndarray  # (p, s)  and those of their drift, which are the kernel's
    noise: np.ndarray  # (s,)

    def kernel_at(self, i: int) -> Markov:
        """Give one draw's kernel."""
        names = "variances", "rates", "drifts"
        return replace(
            self.kernel, **{name: getattr(self.kernel, name)[:, i].copy() for name in names}
        )

    def states(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the variances and the rates of the filter's states.

        A harmonic's fixed weight and its drift become one state, with the same variance and the
        same steps. Within the rows that is nearly the same process, at a third of the cost.
        """
        whole = self.of_parts + self.drifting
        rates = self.kernel.drift_rate * self.drifting / whole
        return np.vstack([self.kernel.variances, whole]), np.vstack([self.kernel.rates, rates])


class Weighed(NamedTuple):
    """Draws of a form's settings, and what some rows make of them."""

    form: Form
    scores: np.ndarray  # (settings, s)
    log_prior: np.ndarray  # (s,)  over the density from which they were drawn
    log_likelihood: np.ndarray  # (s,)
    multiples: np.ndarray  # (t, s)  of the covariance, that each target calls for

    @property
    def weights(self) -> np.ndarray:
        """The draws' posterior probabilities."""
        return softmax(self.log_prior + self.log_likelihood)

    @property
    def evidence(self) -> float:
        """The form's log marginal likelihood, but for a constant."""
        return float(np.logaddexp.reduce(self.log_prior + self.log_likelihood))

    def thinned(self, n_draws: int) -> "Weighed":
        """Keep the likeliest draw, and after it some of equal weight, in an order that may be cut.

        They are resampled evenly along the slope's variance, which matters most.
        """
        order, levels = np.argsort(self.scores[2]), (np.arange(n_draws) + 0.5) / max(n_draws, 1)
        levels, weights = levels[np.argsort(np.arange(n_draws) * golden % 1)], self.weights
        kept = np.r_[weights.argmax(), order[np.searchsorted(weights[order].cumsum(), levels)]]
        return Weighed(self.form, *(each[..., kept] for each in self[1:]))

    def under(self, form: Form, rows: Observed) -> "Weighed":
        """Weigh the same draws under another form, or by other rows."""
        return Weighed(form, self.scores, self.log_prior, *log_likelihoods(form, self.scores, rows))


@dataclass(frozen=True)
class Population:
    """What many series share. Each is divided by its own size first."""

    form: Form  # with the seasons and the calendar for its parts, and a typical series' sizes
    is_relative: bool  # whether errors go with a series' level, as a logarithm's do not
    widens: bool = True  # whether each series' variance ahead grows to suit its past forecasts


def log_likelihoods(
    form: Form, scores: np.ndarray, rows: Observed
) -> tuple[np.ndarray, np.ndarray]:
    """Give each draw's log likelihood of rows in order of time, at each target's best multiple.

    The first row only places the level, so it is conditioned on.
    """
    errors, totals = form.filtered(scores, rows)
    n, is_sound = len(totals) - 1 + form.n_typical, (totals > 0).all(axis=0)
    totals = np.where(is_sound, totals, 1)[1:]
    multiples = np.sum(errors[1:] ** 2 / totals[:, None], axis=0) + form.n_typical * form.typical
    multiples = multiples / n + 1e-24
    each = -(n * np.log(multiples) + np.log(totals).sum(axis=0)).sum(axis=0) / 2
    return np.where(is_sound & np.isfinite(each), each, -1e300), multiples


def weigh(form: Form, rows: Observed) -> Weighed:
    """Draw from the priors, and while few draws count, again from nearer the best of them."""
    normal = _normal_scores()
    found = Weighed(form, normal, np.zeros(_DRAWS), *log_likelihoods(form, normal, rows))
    for _ in range(_MOST_ROUNDS - 1):
        if _effective(logs := found.log_prior + found.log_likelihood) >= _FEWEST_EFFECTIVE:
            break
        # Flatten the weights until enough draws count to give a mean and a spread.
        logs = np.maximum(logs - logs.max(), -1e9)
        power = brentq(
            lambda p, x: _effective(np.exp(p) * x) - 2 * _FEWEST_EFFECTIVE,
            -40,
            0,
            (logs,),
            xtol=0.05,
        )
        shares = softmax(np.exp(power) * logs)
        mean = found.scores @ shares
        spread = np.sqrt(
            (found.scores - mean[:, None]) ** 2 @ shares + 0.1 * found.scores.var(axis=1)
        )
        scores = mean[:, None] + spread[:, None] * normal
        log_prior = np.sum(normal**2 - scores**2, axis=0) / 2 + np.log(spread).sum()
        found = found._replace(scores=scores, log_prior=log_prior).under(form, rows)
    return found


def with_parts(form: Form, *parts: Part) -> Form:
    """Give a form with more parts, each in place of any that has its name."""
    kept = (each for each in form.parts if each.name not in {part.name for part in parts})
    return replace(form, parts=(*kept, *parts))


def _effective(log_weights: np.ndarray) -> float:
    return 1 / np.sum(softmax(log_weights) ** 2)


@cache
def _normal_scores() -> np.ndarray:
    """Give evenly spread scores. They are fixed, so a series' fit needs no seed."""
    return ndtri(qmc.Sobol(len(PRIORS), rng=0).random(_DRAWS)).T
