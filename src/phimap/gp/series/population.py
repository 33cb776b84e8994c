"""Many series: the seasons and the prior that they share, and each one's own settings."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from phimap.features.parts.base import Part
from phimap.features.parts.series import Jumps, MonthEnds, MonthLength, Season
from phimap.gp.groups import Grouping, Members
from phimap.gp.input_map import NEGLIGIBLE, InputMap, standardised
from phimap.gp.kalman.model import Form, Population, Weighed, weigh, with_parts
from phimap.gp.likelihoods.base import Likelihood
from phimap.gp.likelihoods.names import named
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.posteriors.average import count_draws
from phimap.gp.posteriors.base import Observed
from phimap.gp.rows import Rows
from phimap.gp.series.search import (
    MOST_JUMPS,
    Found,
    filter_suffices,
    find_form,
    is_left_open,
    latest_rows,
    likelihood_for,
    series_parts,
    settings_of,
    with_jumps,
)
from phimap.gp.series.zeros import share_of_switches
from phimap.gp.settings import Given, Settings
from phimap.kernels.base import Scaling

_LONG = 16  # in distinct times. Shorter groups cannot show a trend or a season of their own.
_VOTERS, _SHARE_OF_VOTES, _MOST_SEASONS = 24, 1 / 8, 3
# The shared prior is fitted by so many rounds of EM, on a sample of so many series. Its starting
# value has the weight of `_WEIGHT_OF_THE_USUAL` series.
_ROUNDS, _SERIES_FOR_THE_PRIOR, _WEIGHT_OF_THE_USUAL = 2, 48, 4
# A series with fewer rows cannot show its own noise, and borrows that of the others.
_FEWEST_ROWS = 8
_N_DRAWS = 4
# This many series are tested for whether the covariates act linearly.
_SERIES_TESTED = 5


class Drawn(NamedTuple):
    """One series' thinned draws; or those of many, along a first axis."""

    scores: np.ndarray  # (settings, 1 + draws)
    multiples: np.ndarray  # (1 + draws,)
    jumps: np.ndarray  # (2, MOST_JUMPS)  their starts and ends, and then NaN
    log_likelihood: np.ndarray  # ()


def are_long(time: np.ndarray, group: np.ndarray) -> bool:
    """Say whether most rows lie in groups that are series in their own right."""
    return bool(pd.Series(time).groupby(group).transform("nunique").median() >= _LONG)


def are_many_series(given: Given, rows: Rows) -> bool:
    """Say whether each group is to have the filter's whole model."""
    if not (given.is_grouped and is_left_open(given, rows)) or rows.Y.shape[1] > 1:
        return False
    group, alone = np.asarray(rows.group), replace(given, is_grouped=False)
    if not (
        named(given.likelihood).suited(rows).is_normal(rows)
        and are_long(rows.X[:, given.time], group)
    ):
        return False
    return bool(
        np.mean([filter_suffices(alone, own) for own in _some(rows, _SERIES_TESTED)]) >= 0.5
    )


def _some(rows: Rows, count: int) -> list[Rows]:
    """Give the rows of some long series. Codes are hashes, so the first are a random sample."""
    members = Members(np.asarray(rows.group))
    long = np.flatnonzero(members.sizes >= min(_LONG, members.sizes.max()))
    return [rows[members[i]] for i in long[:count]]


def tune_population(rows: Rows, given: Given, widens: bool) -> Settings:
    """Learn what the series share from a sample of them. The other settings are a typical one's."""
    j, some = given.time or 0, _some(rows, _SERIES_FOR_THE_PRIOR)
    some = [own[np.argsort(own.X[:, j], stable=True)] for own in some]
    likelihood = _likelihood(rows, some, given)
    inputs = replace(standardised(rows.X), time=j, zone=given.zone)
    found = [find_form(own, given, likelihood) for own in some[:_VOTERS]]
    each = [Observed(inputs(own.X), likelihood.working(own), 1 / own.weights) for own in some]
    spans = np.array([np.ptp(own.z[:, j]) for own in each])
    step = np.median(spans / [max(len(np.unique(own.z[:, j])) - 1, 1) for own in each])
    form = Form(_voted(found, inputs), float(step) or 1.0, float(np.median(spans)) or 1.0, column=j)
    population = Population(form, likelihood.name != "lognormal", widens)
    for _ in range(_ROUNDS):
        population = _with_learned_prior(population, each)

    # The stored rows keep u and the latent's own units, from which each series makes its own z.
    typical = some[int(np.argsort([np.abs(own.Y).mean() for own in each])[len(each) // 2])]
    own = Observed(inputs(typical.X), likelihood.working(typical), 1 / typical.weights)
    settings = own_settings(population, own, drawn_for(population, own))
    inputs = replace(inputs, cycles=settings.inputs.cycles, grouping=Grouping.along(rows.X, []))
    stretch = np.r_[np.ones(inputs.group_column), np.full(inputs.n_carried, NEGLIGIBLE)]
    return replace(
        settings,
        inputs=inputs,
        parts=replace(settings.parts, stretch=stretch),
        noise=1.0,
        mean=np.zeros(1),
        amplitude=np.ones(1),
        likelihood=likelihood,
        draws=(),
        population=population,
    )


def _likelihood(rows: Rows, some: list[Rows], given: Given) -> Likelihood:
    """Give the one that is named, or that most series would take and all allow."""
    if given.likelihood != "auto":
        return named(given.likelihood).suited(rows)
    names = [likelihood_for(own, given.time or 0).name for own in some]
    if rows.Y.min() > 0 and 2 * names.count("lognormal") > len(names):
        return named("lognormal").suited(rows)
    return named("sqrt") if rows.Y.min() >= 0 else NORMAL


def _voted(found: list[Found], inputs: InputMap) -> tuple[Part, ...]:
    """Give the seasons and the calendar's effects that enough of the series have on their own."""
    votes, j = defaultdict(list), inputs.time or 0
    for one in found:
        for part in one.best.form.parts:
            if isinstance(part, Season):
                orders = np.round(part.frequencies / one.inputs.radians(np.array(part.period)))
                votes[f"{part.period:.3g}"].append((part.period, orders))
    enough = _SHARE_OF_VOTES * len(found)
    winners = sorted((own for own in votes.values() if len(own) >= enough), key=len, reverse=True)
    seasons = []
    for own in winners[:_MOST_SEASONS]:
        period = float(np.quantile([period for period, _ in own], 0.5, method="lower"))
        orders, counts = np.unique(np.concatenate([each for _, each in own]), return_counts=True)
        orders = orders[counts >= _SHARE_OF_VOTES * len(own)]
        seasons.append(Season(j, period, inputs.radians(period / orders)))
    parts: list[Part] = [*sorted(seasons, key=lambda season: season.period)]
    kinds = [type(part) for one in found for part in one.best.form.parts]
    for kind in (MonthEnds, MonthLength):
        if kinds.count(kind) >= enough and "calendar" not in (part.name for part in parts):
            parts.append(kind(j, float(inputs.scaling.center[j]), float(inputs.scaling.scale[j])))
    return tuple(parts)


def _with_learned_prior(population: Population, each: list[Observed]) -> Population:
    """Move the prior to the mean and the spread of the series' posteriors: a step of EM."""
    found = [_weighed(*_posed(population, own)[:2]) for own in each]
    n, old = len(found) + _WEIGHT_OF_THE_USUAL, population.form.priors
    mean = sum(one.scores @ one.weights for one in found) / n
    square = (sum(one.scores**2 @ one.weights for one in found) + _WEIGHT_OF_THE_USUAL) / n
    priors = np.c_[old[:, 0] + old[:, 1] * mean, old[:, 1] * np.sqrt(square - mean**2)]
    typical = float(np.exp(np.median([np.log(one.multiples[0]) @ one.weights for one in found])))
    return replace(population, form=replace(population.form, priors=priors, typical=typical))


def _posed(population: Population, rows: Observed) -> tuple[Form, Observed, Scaling, float]:
    """Give a series' form, the rows that weigh it, its targets' scaling and its typical weight.

    The rows are in order of time, with u for z and the working targets.
    """
    shared, (u, Y, noise) = population.form, rows
    time, weight = u[:, shared.column], 1 / float(np.median(noise))
    size = np.sqrt(np.mean(Y**2, axis=0)) if population.is_relative else np.ones(1)
    targets = Scaling(Y.mean(axis=0), np.where(size > 0, size, 1e-100))
    span, n_steps = float(time[-1] - time[0]), np.count_nonzero(np.diff(time))
    form = replace(
        shared,
        parts=series_parts(u, shared.column, *shared.parts),
        step=span / n_steps if n_steps >= _FEWEST_ROWS else shared.step,
        span=max(span, shared.span),
        switches=share_of_switches(Y[:, 0]),
        n_typical=max(_FEWEST_ROWS - len(Y), 0),
    )
    return form, latest_rows(Observed(u, targets(Y), weight * noise), form.parts), targets, weight


def _weighed(form: Form, latest: Observed) -> Weighed:
    best = weigh(form, latest)
    return best if form.n_typical else with_jumps(best, latest)


def drawn_for(population: Population, rows: Observed) -> Drawn:
    """Weigh the shared draws by one series' rows, and keep a few."""
    form, latest, targets, _ = _posed(population, rows)
    best, jumps = _weighed(form, latest).thinned(_N_DRAWS), np.full((2, MOST_JUMPS), np.nan)
    if isinstance(last := best.form.parts[-1], Jumps):
        jumps[:, : len(last.starts)] = last.starts, last.ends
    constant = (len(latest.z) - 1) * np.log(2 * np.pi * np.e * targets.scale[0] ** 2) / 2
    return Drawn(best.scores, best.multiples[0], jumps, best.log_likelihood[0] - constant)


def own_settings(population: Population, rows: Observed, drawn: Drawn) -> Settings:
    """Give the settings of one series' own model, from u to the working targets."""
    form, latest, targets, weight = _posed(population, rows)
    if (spans := drawn.jumps[:, ~np.isnan(drawn.jumps[0])]).size:
        form = with_parts(form, Jumps(form.column, *spans))
    kept, d = slice(1 + min(_N_DRAWS, count_draws(len(rows.z)))), rows.z.shape[1]
    best = Weighed(
        form, drawn.scores[:, kept], np.empty(0), np.empty(0), drawn.multiples[None, kept]
    )
    inputs = InputMap(Scaling(np.zeros(d), np.ones(d)), time=form.column)
    return settings_of(Found(best, inputs, targets, weight, latest), rows.z, NORMAL)
