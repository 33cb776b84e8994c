"""Proposing the periods of a series' seasons, from the periodogram of what its trend leaves."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len, rfft

from phimap.gp.rows import MOST_TARGETS

CALENDAR = (1.0, 7.0, 365.25)  # in days

# The days in a period of so many steps.
_DAYS: dict[float, int] = dict.fromkeys([24, 48, 96, 144, 288, 1440], 1) | {7: 7, 168: 7}

_MOST_BINS = 2**21
_MOST_SEASONS = 3  # One target may have this many, and several targets twice as many in all.
_FEWEST_CYCLES, _FEWEST_KNOWN_CYCLES = 2.5, 1.5  # fewer cannot be told from a bend
_FEW_CYCLES, _LEAK = 4, 0.1
_SIDE_PEAK = 0.1  # A peak this near to a season's is only that season's changing shape.
_COST_OF_A_MULTIPLE = 4.0  # in nats: among its many harmonics, one will be high by chance
_CHANCE_OF_ONE = 2.0  # in nats: what a period that was not searched for may gain by chance
# A season has its first harmonics in any case, and later ones where they stand out.
_FIRST_HARMONICS, _MOST_HARMONICS, _LAST_HARMONIC = 6, 32, 100
_STANDS_OUT = 7.0  # times the background, which one frequency in a thousand reaches by chance
# A period is rounded to whole steps if that loses under so many nats, or this share of its gain.
_ROUNDING_COST, _ROUNDING_SHARE = 3.0, 0.4


class Proposal(NamedTuple):
    """A period that the model's likelihood is still to judge."""

    period: float
    harmonics: np.ndarray
    chance: float  # what the best of the periods that were searched would gain by chance, in nats


def spacing(time: np.ndarray) -> float:
    """Give the usual least gap between times, which for months is their mean length."""
    gaps = np.diff(time := np.unique(time))
    if not len(gaps):
        return 1.0
    least = np.quantile(gaps, 0.02, method="lower")
    steps = np.r_[0, np.round(gaps / gaps[gaps < 1.4 * least].mean()).cumsum()]
    steps -= steps.mean()
    return float(f"{steps @ (time - time[0]) / (steps @ steps):.12g}")


def days_in(period: float, step: float) -> int:
    """Give the days in a period whose steps give it away as a day or a week, and otherwise 0."""
    return _DAYS.get(round(period / step, 6), 0)


def propose_periods(
    time: np.ndarray,
    Y: np.ndarray,
    given: tuple[float, ...] | None,
    *,
    is_date: bool,
    is_final: bool = False,
) -> list[Proposal]:
    """Give the periods that stand out in any target, or those given, the shortest first.

    Doubtful ones are left out if no likelihood is to judge them.
    """
    first, *others = Y.reshape(len(time), -1).T[:MOST_TARGETS]
    found = _of_one_target(time, first, given, is_date, is_final)
    if given is not None:
        return found
    for y in others:
        for new in _of_one_target(time, y, None, is_date, True):
            if all(abs(new.period / each.period - 1) > _SIDE_PEAK for each in found):
                found.append(new)
    return sorted(found[: 2 * _MOST_SEASONS], key=lambda each: each.period)


def _of_one_target(
    time: np.ndarray, y: np.ndarray, given: tuple[float, ...] | None, is_date: bool, is_final: bool
) -> list[Proposal]:
    series = _Binned.of(time, y)
    found: list[Proposal] = []
    for period in sorted(given or ()):
        found.append(series.spectrum().proposal(period, -np.inf, found))
        series.remove(found[-1])
    if given is not None:
        return found

    strengths = [0.0]

    def take(period: float, chance: float, spectrum: _Spectrum) -> None:
        found.append(spectrum.proposal(period, chance, found))
        strengths.append(spectrum.evidence(period))
        series.remove(found[-1])

    def try_calendar(day: float) -> None:
        for period in day * np.array(CALENDAR):
            is_known = np.isclose([each.period for each in found], period).any()
            if is_known or not 2 * series.step <= period <= series.span / _FEWEST_KNOWN_CYCLES:
                continue
            # With few cycles the trend absorbs the season's peak, so propose it without one.
            spectrum = series.spectrum()
            is_short = series.span < _FEW_CYCLES * period and not is_final
            if is_short or spectrum.evidence(period) > is_final * _CHANCE_OF_ONE:
                take(period, _CHANCE_OF_ONE, spectrum)

    if is_date:
        try_calendar(1.0)
    chance = np.log(len(series.values)) + _CHANCE_OF_ONE
    while len(found) < _MOST_SEASONS:
        period = (spectrum := series.spectrum()).likeliest()
        # A strong season leaks into other periods, by a small share of its own evidence.
        least = chance + 4 + _LEAK * max(strengths) if is_final else chance - 4
        if not period or spectrum.evidence(period) < least:
            break
        if any(abs(period / each.period - 1) < _SIDE_PEAK for each in found):
            break
        take(period, chance, spectrum)
        # Plain numbers give the calendar away by the number of steps in a day or a week.
        if not is_date and (days := days_in(period, series.step)):
            try_calendar(period / days)
    return [each for each in found if len(each.harmonics)]


@dataclass(frozen=True)
class _Spectrum:
    """A periodogram over its own smooth background, so that without a season it is about 1."""

    frequencies: np.ndarray
    ratios: np.ndarray
    step: float
    span: float

    def _harmonics(self, period: float) -> tuple[np.ndarray, np.ndarray]:
        orders = np.arange(1, np.clip(int(period / self.step / 2 + 0.02), 1, _LAST_HARMONIC) + 1)
        return orders, np.interp(orders / period, self.frequencies, self.ratios)

    def evidence(self, period: float) -> float:
        """Give the log Bayes factor of a season, whose later harmonics are ever less likely."""
        orders, ratios = self._harmonics(period)
        present = 0.9 / (1 + (orders - 1) / 2)
        return np.logaddexp(np.log1p(-present), np.log(present / 10) + 0.9 * ratios).sum()

    def likeliest(self) -> float:
        """Give the period of which the highest peak is one of the first harmonics, or else 0."""
        ratios = self.ratios * (self.frequencies > _FEWEST_CYCLES / self.span)
        at = int(ratios.argmax())
        if not ratios[at]:
            return 0.0
        before, peak, after = self.ratios.take([at - 1, at, at + 1], mode="clip")
        between = (
            (after - before) / (2 * (2 * peak - before - after)) if peak > max(before, after) else 0
        )
        periods = np.arange(1, _FIRST_HARMONICS + 1) / (self.frequencies[1] * (at + between))
        own, *longer = map(
            self._rounded, periods[: 1 + np.sum(periods[1:] < self.span / _FEWEST_CYCLES)]
        )
        best = max(longer, key=self.evidence, default=own)
        return best if self.evidence(best) > self.evidence(own) + _COST_OF_A_MULTIPLE else own

    def _rounded(self, period: float) -> float:
        """Prefer whole steps, the more so the fewer they are: a drifting season's peak wanders."""
        steps = round(period / self.step)
        bar = (1 - _ROUNDING_SHARE / steps) * self.evidence(period) - _ROUNDING_COST
        return steps * self.step if self.evidence(steps * self.step) > bar else float(period)

    def proposal(self, period: float, chance: float, earlier: list[Proposal]) -> Proposal:
        """Choose a period's harmonics, but for those that earlier seasons have."""
        orders, ratios = self._harmonics(period)
        taken = np.concatenate([[np.inf], *(each.harmonics / each.period for each in earlier)])
        is_new = np.abs(orders[:, None] / period - taken).min(axis=1) > 0.5 / self.span
        ratios = np.where(orders <= _FIRST_HARMONICS, np.inf, ratios) * np.where(is_new, 1, -1)
        best = np.argsort(-ratios, stable=True)[:_MOST_HARMONICS]
        return Proposal(float(period), np.sort(orders[best[ratios[best] > _STANDS_OUT]]), chance)


@dataclass
class _Binned:
    """The means of the rows in even bins, less a cubic trend. An empty bin is 0."""

    values: np.ndarray
    is_seen: np.ndarray
    step: float
    explained: list[float]  # frequencies

    @classmethod
    def of(cls, time: np.ndarray, y: np.ndarray) -> "_Binned":
        step = max(spacing(time), np.ptp(time) / _MOST_BINS)
        bins = np.round((time - time.min()) / step).astype(np.intp)
        counts = np.bincount(bins)
        values, seen = np.bincount(bins, y) / np.maximum(counts, 1), np.flatnonzero(counts)
        powers = np.vander(seen / len(counts) - 0.5, 4)
        values[seen] -= powers @ np.linalg.lstsq(powers.T @ powers, values[seen] @ powers)[0]
        return cls(values, counts > 0, step, [])

    @property
    def span(self) -> float:
        return len(self.values) * self.step

    def remove(self, season: Proposal) -> None:
        """Take a season out, so that what it leaks hides no weaker one."""
        turn = np.exp(2j * np.pi * self.step / season.period * np.flatnonzero(self.is_seen))
        wave, left = np.ones_like(turn), self.values[self.is_seen]
        for order in range(1, season.harmonics.max(initial=0) + 1):
            wave *= turn
            if order in season.harmonics:
                for each in (wave.real, wave.imag):
                    left -= each * (each @ left) / (each @ each + 1e-6)
        self.values[self.is_seen] = left
        self.explained += list(season.harmonics / season.period)

    def spectrum(self) -> _Spectrum:
        n = len(self.values)
        padded = 2 * next_fast_len(n * int(np.clip(_MOST_BINS // n, 1, 8)))
        power = np.abs(rfft(self.values, padded)) ** 2
        frequencies = np.arange(len(power)) / (padded * self.step)
        # Medians over windows that widen with the frequency follow a wandering level's spectrum.
        knots = np.unique(np.geomspace(1, len(power) - 1, 60).astype(int))
        reaches = np.maximum(knots // 3, np.minimum(knots, 8 * padded // n))
        medians = _medians(power, knots, reaches) + 1e-12 * power.mean() + 1e-300
        background = np.exp(np.interp(np.arange(len(power)), knots, np.log(medians / np.log(2))))
        ratios = power / background
        # A season whose shape drifts has side peaks, and they are no seasons of their own.
        for frequency in self.explained:
            reach = max(1.5 / self.span, 0.005 * frequency)
            near = slice(*np.searchsorted(frequencies, [frequency - reach, frequency + reach]))
            ratios[near] = np.minimum(ratios[near], 1)
        return _Spectrum(frequencies, ratios, self.step, self.span)


def _medians(values: np.ndarray, places: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """Give the medians about some places. Sorting is far quicker than `np.median` on few values."""
    each = zip(places.tolist(), reaches.tolist(), strict=True)
    windows = (np.sort(values[k - r : k + r + 1 : 1 + r // 1000]) for k, r in each)
    return np.array([own[len(own) // 2] + own[(len(own) - 1) // 2] for own in windows]) / 2
