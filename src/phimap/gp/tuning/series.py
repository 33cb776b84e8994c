"""The family of a model with ``time``, where the filter of `phimap.gp.series` does not suffice.

Each term decays with the lag, and most of them with a few more distances. Every rate is learned,
so a daily profile can drift, differ at weekends, and bend with the temperature.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from phimap.compute.backend import Array, Backend
from phimap.data.frames import local_days
from phimap.features.parts.columns import Lines
from phimap.features.parts.series import MonthEnds
from phimap.gp.input_map import InputMap, standardised
from phimap.gp.periods import CALENDAR, days_in, spacing
from phimap.gp.rows import Rows
from phimap.gp.series.days import as_part, special_days
from phimap.gp.settings import Given
from phimap.gp.tuning.covariance import Covariance
from phimap.gp.tuning.family import Block, Family, embedded_block
from phimap.gp.tuning.parameters import Parameter, Values
from phimap.kernels.fused import RBF
from phimap.kernels.seasonal import Clock, Seasonal
from phimap.kernels.stationary import ORDERS

# Typical variances for standardised targets and times, and the widths of their logarithms' priors.
_SLOPE, _LINES, _MONTH_ENDS, _DAYS = (0.3, 1.5), (0.1, 1.5), (0.01, 1.5), (8.0, 0.1)
_SLOPE_OF_DAYS = 1e-4, 1.5  # Over a few weeks, the level says more than the years before it.
_WIDTH, _RATE = 1.5, 0.6
_DAY, _WEEK, _YEAR = CALENDAR


class _Term(NamedTuple):
    """A term's typical variance, and its typical rate of decay along each distance."""

    label: str
    variance: float
    rates: dict[Any, float]


def _terms(
    step: float, span: float, periods: tuple, given: Given, covariates: np.ndarray
) -> list[_Term]:
    """Give the terms of a series with these seasons and other columns.

    A distance is the "lag", the "weekday", the "day off" or a column's number. A period has two,
    the chord between phases and its square, for shapes with corners and smooth ones.
    """

    def label(period: float) -> str:
        return f"season {period:.6g}" if period in periods else "kernel"

    def phase(period: float, rough: float, smooth: float) -> dict[Any, float]:
        return {("rough", period): rough, ("smooth", period): smooth}

    def columns(rate: float) -> dict[Any, float]:
        return {j: rate / len(covariates) for j in covariates.tolist()}

    # Plain numbers may give the length of their day away, but not which days are off.
    each = (period / days_in(period, step) for period in periods if days_in(period, step))
    own, a_day = {*periods}, _DAY if given.is_date else next(each, np.inf)
    a_year = next((p for p in periods if np.isclose(p, _YEAR * a_day)), _YEAR * a_day)
    if given.periods is None:
        own |= {p for p in (CALENDAR if given.is_date else [a_year]) if 2 * step <= p <= span}
    week = {"weekday": 0.3, "day off": 0.5} if given.is_date and _WEEK in own else {}
    year = phase(a_year, 0, 0.05) if a_year in own else {}
    others = sorted(own - {_WEEK if week else 0, a_year})
    profile = phase(others[0], 0.5, 4) if others else {}
    # Profiles drift in so many days, or in as many cycles of a season that is not the calendar's.
    day = _DAY if week else others[0] if others and others[0] > 7.5 * step else step
    found = [
        _Term("kernel", 0.1, {"lag": 1 / (3 * step)}),
        _Term("trend", 0.1, {"lag": 1 / (30 * step)}),
        _Term("trend", 0.2, {"lag": 1 / max(span / 2, 300 * step)}),
    ]
    longer = {k: v for period in others[1:] for k, v in phase(period, 0.5, 0.5).items()}
    if shape := profile | week | longer:
        names = [label(period) for period in [*others[:1], *[_WEEK] * bool(week), *others[1:]]]
        name = next((each for each in names[::-1] if each != "kernel"), "kernel")
        shape |= columns(0.02)
        found.append(_Term(name, 0.2, shape | year | {"lag": 1e-3 / day}))
        found.append(_Term(name, 0.05, shape | {"lag": 1 / (30 * day)}))
    if profile and (week or longer):  # It is the shape of each day, whatever its place in the week.
        off = {"day off": 0.05} if week else {}
        found.append(_Term(label(others[0]), 0.1, profile | off | {"lag": 0.1 / day}))
    for period in others[1:] + [a_year] * bool(year):
        found.append(_Term(label(period), 0.1, phase(period, 0.3, 4) | {"lag": 0.07 / period}))
    if year and week:  # It serves feasts, which last a day or two.
        feasts = phase(_YEAR, 100, 0) | {"day off": 0.1, "lag": 2e-4}
        found.append(_Term(label(_YEAR), 0.03, feasts))
    if len(covariates):
        softer = {k: v / 4 for k, v in (profile | week).items() if k != "weekday"}
        found.append(_Term("kernel", 0.2, softer | year | columns(0.5) | {"lag": 5e-4 / day}))
    return found


class SeriesFamily(Family):
    """Each method is described in `Family`."""

    def __init__(
        self,
        X: np.ndarray,
        given: Given,
        periods: tuple,
        holidays: np.ndarray,
        covariates: np.ndarray,
    ) -> None:
        j, d = given.time or 0, X.shape[1]
        self.plain = replace(standardised(X), time=j, cycles=periods, zone=given.zone)
        center, scale = self.plain.scaling.center[j], self.plain.scaling.scale[j]
        self.step, self.rows = spacing(X[:, j]), self.plain(X)
        terms = _terms(self.step, np.ptp(X[:, j]), periods, given, covariates)
        cycles = tuple({key[1]: 0 for one in terms for key in one.rates if type(key) is tuple})
        clock = Clock(j, float(center), np.where(np.arange(d) == j, scale, 1), cycles, holidays)

        # Each distance has its features, their inverse length scale, and whether it is squared.
        k, ways = len(cycles), dict[Any, tuple[list[int], float, bool]]()
        weekdays = [*range(d + 2 * k, d + 2 * k + 7)]
        ways |= {"lag": ([j], 1, False)} | {c: ([c], 2**0.5, True) for c in range(d)}
        ways |= {"weekday": (weekdays, 0.5, False), "day off": ([d + 2 * k + 7], 1, False)}
        for i, period in enumerate(cycles):
            ways["rough", period] = [d + i, d + k + i], 0.4, False
            ways["smooth", period] = [d + i, d + k + i], 0.5**0.5, True
        spans, columns, count = [], list[tuple[int, int, float, float]](), 0
        for term in terms:
            start = middle = len(columns)
            for key in sorted(filter(term.rates.get, term.rates), key=lambda key: ways[key][2]):
                (features, unit, is_squared), count = ways[key], count + 1
                power = 0.5 if is_squared else 1.0
                columns += [
                    (f, count - 1, unit * term.rates[key] ** power, power) for f in features
                ]
                middle = middle if is_squared or not given.is_auto else len(columns)
            spans.append((start, middle, len(columns)))
        used, self.ties, stretch, self.powers = map(np.array, zip(*columns, strict=True))
        orders = np.full(len(terms), RBF if given.is_auto else ORDERS[given.kernel])
        labels, variances, _ = zip(*terms, strict=True)
        self.base = Seasonal(
            clock, np.ones(len(terms)), orders, np.array(spans), used, stretch, labels
        )
        self.base = self.base if given.is_auto else replace(self.base, argument=given.kernel)
        self.features = clock(self.rows)
        self.parameters = {
            "variances": Parameter.of(np.log(variances), _WIDTH, rate=_RATE),
            "rates": Parameter.of(np.zeros(count), _WIDTH, rate=_RATE),
        }

    def _kernel(self, x: Values) -> Seasonal:
        stretch = self.base.stretch * np.exp(self.powers * x["rates"][self.ties])
        return replace(self.base, weights=np.exp(x["variances"]), stretch=stretch)

    def block(self, x: Values, which: np.ndarray, backend: Backend, dtype: Any) -> Block:
        """A scale's gradient is that of its embedded column, times the column."""
        kernel, own = self._kernel(x), self.features[which]
        embedded = (own - own[-1])[:, kernel.used] * kernel.stretch
        K, by_terms = embedded_block(embedded, kernel.terms, backend, dtype)

        def pull_back(W: Array, _: np.ndarray) -> Values:
            by_variances, by_rows = by_terms(W)
            by_column = np.einsum("ij,ij->j", by_rows, embedded) * self.powers
            return {"variances": by_variances, "rates": np.bincount(self.ties, by_column)}

        return Block(K, own[:, :0], pull_back)

    def coordinates(self, x: Values) -> np.ndarray:
        """They are those of predictions."""
        return self.rows * self.inputs(x).stretch

    def inputs(self, x: Values) -> InputMap:
        """A hundred steps in time count as far as a column's deviation, or the opposite phase."""
        stretch, j = np.ones(self.rows.shape[1]), self.base.clock.column
        stretch[j] = self.base.clock.scale[j] / (100 * self.step)
        return replace(self.plain, stretch=stretch)

    def kernel(self, x: Values, inputs: InputMap) -> Seasonal:
        """The clock undoes the map's stretch."""
        clock = self.base.clock
        scale = clock.scale / np.asarray(inputs.stretch)[: len(clock.scale)]
        return replace(self._kernel(x), clock=replace(clock, scale=scale))


def series_covariance(
    rows: Rows, Y: np.ndarray, given: Given, periods: tuple, covariates: np.ndarray
) -> Covariance:
    """Give the family, with a slope, the other columns' lines and the effects of special days."""
    X, j, d = rows.X, given.time or 0, rows.X.shape[1]
    has_days = given.is_date and spacing(X[:, j]) < 2
    holidays = np.empty(0)
    sets = list[np.ndarray]()
    if given.holidays is not None and not has_days:
        raise ValueError(
            "Holidays need times that are dates, a day apart or less. Leave them out, or give the "
            "times as dates."
        )
    if has_days:
        holidays, sets = special_days(local_days(X[:, j], given.zone), Y[:, 0], given.holidays)
    whole = Covariance(family := SeriesFamily(X, given, periods, holidays, covariates), rows)
    slope = Lines.of("slope", family.rows, np.array([j]), fades=False)
    whole = whole.with_part(slope, *_SLOPE_OF_DAYS if has_days else _SLOPE)
    place = j, float(family.plain.scaling.center[j]), float(family.plain.scaling.scale[j])
    if has_days:
        whole = whole.with_part(MonthEnds(*place), *_MONTH_ENDS)
    if sets:
        whole = whole.with_part(as_part(sets, *place), *_DAYS)
    if d > 1 and given.has_lines(d):
        whole = whole.with_part(Lines.of("linear", family.rows, covariates, fades=True), *_LINES)
    return whole
