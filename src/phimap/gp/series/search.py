"""From a series' rows to its settings: the scale, the seasons, the jumps and the draws."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from phimap.data.frames import local_days
from phimap.features.parts.base import Fade, Part, Parts
from phimap.features.parts.columns import Constant, Lines
from phimap.features.parts.series import Jumps, MonthEnds, MonthLength, Season
from phimap.gp.input_map import NEGLIGIBLE, InputMap, standardised
from phimap.gp.kalman.model import Form, Weighed, weigh, with_parts
from phimap.gp.likelihoods.base import Likelihood
from phimap.gp.likelihoods.lognormal import Lognormal
from phimap.gp.likelihoods.names import named
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.root import SquareRoot
from phimap.gp.periods import Proposal, days_in, propose_periods, spacing
from phimap.gp.posteriors.average import Draw, count_draws
from phimap.gp.posteriors.base import Observed
from phimap.gp.rows import MOST_TARGETS, Rows
from phimap.gp.series.zeros import share_of_switches
from phimap.gp.settings import Given, Settings
from phimap.kernels.base import Scaling, spread

# A long series' settings are weighed by its latest rows: the more weights, the fewer rows.
_FEWEST_ROWS, _MOST_ROWS, _ROWS_TIMES_WEIGHTS_SQUARED = 400, 1500, 2_000_000
_MOST_DRAWS = 8
_ROWS_FOR_PERIODS, _FEWEST_FINE_STEPS = 2**17, 200
# A short history cannot show that its growth will not slow. The gain is in nats a row.
_ROWS_FOR_LOGARITHMS, _GAIN_FOR_LOGARITHMS = 400, 0.08
MOST_JUMPS, _MOST_COLUMNS = 4, 64
_CLEAR_AGREEMENT = 3.0  # in standard errors
# A change this many times the usual size is tested as a jump.
_JUMP_IN_STEPS = 5.0
# A jump or a calendar effect must gain this many nats. The bar is high because it was proposed by
# the same rows that test it.
_BY_FAR = 8.0


class Found(NamedTuple):
    """A series' form and draws, and how the filter saw its rows."""

    best: Weighed
    inputs: InputMap
    targets: Scaling
    weight: float  # of a typical row
    latest: Observed


def find_periods(rows: Rows, given: Given) -> tuple[float, ...]:
    """Give the periods that are given, or that clearly stand out among the latest rows."""
    if given.periods is not None or len(rows) < 4:
        return given.periods or ()
    j = given.time or 0
    rows = rows[np.argsort(rows.X[:, j], stable=True)[-_ROWS_FOR_PERIODS:]]
    others = np.delete(standardised(rows.X)(rows.X), j, axis=1)
    time, y = local_days(rows.X[:, j], given.zone), _less_lines(rows.Y, others)
    found = propose_periods(time, y, None, is_date=given.is_date, is_final=True)
    return tuple(each.period for each in found)


def is_fine(given: Given, rows: Rows, periods: tuple[float, ...]) -> bool:
    """Say whether these are enough days, hours or finer steps to tune the seasonal kernel on."""
    time = rows.X[:, given.time or 0]
    has_days = (
        spacing(time) < 2 if given.is_date else any(days_in(p, spacing(time)) for p in periods)
    )
    return given.holidays is not None or (has_days and len(np.unique(time)) >= _FEWEST_FINE_STEPS)


def is_left_open(given: Given, rows: Rows) -> bool:
    """Say whether there is a time, and nothing is given or known that the filter cannot take."""
    is_open = given.is_open and given.own_amplitudes and given.prior_mean is None
    if given.time is None or given.has_trend or not is_open:
        return False
    return rows.is_plain and len(rows) >= 4 and bool(np.ptp(rows.X[:, given.time]))


def filter_suffices(given: Given, rows: Rows) -> bool:
    """Say whether the model is left open, and any other columns only add their lines to it."""
    if given.is_grouped or not is_left_open(given, rows):
        return False
    if rows.X.shape[1] == 1:
        return True
    if given.trend is None or rows.X.shape[1] > _MOST_COLUMNS:
        return False
    likelihood = named(given.likelihood)
    if given.likelihood == "auto":
        likelihood = likelihood_for(rows, given.time or 0)
    return not _trees_find_more(find_form(rows, given, likelihood.suited(rows)))


def _trees_find_more(found: Found) -> bool:
    """Say whether the filter's errors depend on the other columns, alone or with the seasons."""
    form, rows = found.best.form, found.latest
    errors, totals = form.filtered(found.best.scores[:, [found.best.weights.argmax()]], rows)
    errors = errors[:, 0, 0] / np.sqrt(totals[:, 0])
    seasons = [part.frequencies[0] for part in form.parts if isinstance(part, Season)]
    phases = rows.z[:, form.column, None] * seasons
    columns = np.c_[np.delete(rows.z, form.column, axis=1), np.cos(phases), np.sin(phases)]
    from sklearn.ensemble import ExtraTreesRegressor

    trees = ExtraTreesRegressor(40, min_samples_leaf=5, bootstrap=True, oob_score=True)
    guesses = trees.set_params(random_state=0).fit(columns, errors).oob_prediction_
    agreement = (guesses - guesses.mean()) * (errors - errors.mean())
    return agreement.sum() > _CLEAR_AGREEMENT * np.linalg.norm(agreement)


def likelihood_for(rows: Rows, time: int = 0) -> Likelihood:
    """Give what ``likelihood="auto"`` is for a series that the filter fits.

    An amount takes its square root. A logarithm's forecast grows without bound, so it is taken only
    where a long history's changes from row to row are clearly in proportion to its level.
    """
    y = rows.Y[np.argsort(rows.X[:, time], stable=True), 0]
    if y.min() <= 0:
        return SquareRoot() if y.min() == 0 < y.max() else NORMAL
    # The changes' log likelihood under Laplace's distribution, which a jump does not sway.
    sizes = [np.abs(np.diff(each)).mean() + 1e-300 for each in (2 * np.sqrt(y), np.log(y))]
    gain = np.log(sizes[0] / sizes[1]) - np.log(y).mean() / 2
    is_clear = gain > _GAIN_FOR_LOGARITHMS and len(y) >= _ROWS_FOR_LOGARITHMS
    return Lognormal().suited(rows) if is_clear else SquareRoot()


def tune_series(rows: Rows, given: Given, likelihood: Likelihood, averages: bool) -> Settings:
    """Give the likeliest draw's settings, with others to average over if that is wanted."""
    found = find_form(rows, given, likelihood)
    n_draws = min(count_draws(len(rows)) * averages, _MOST_DRAWS)
    return settings_of(found._replace(best=found.best.thinned(n_draws)), rows.X, likelihood)


def find_form(rows: Rows, given: Given, likelihood: Likelihood) -> Found:
    """Find the seasons, the calendar's effects and the jumps, and weigh the draws under them."""
    j, d = given.time or 0, rows.X.shape[1]
    time = local_days(rows.X[:, j], given.zone)
    rows, time = rows[np.argsort(time, stable=True)], np.sort(time)
    inputs, Y = replace(standardised(rows.X), time=j, zone=given.zone), likelihood.working(rows)
    targets = Scaling(Y[0] + np.average(Y - Y[0], axis=0, weights=rows.weights), spread(Y))
    typical, u = float(np.median(rows.weights)), inputs(rows.X)
    others = np.delete(np.arange(d), j)
    y = _less_lines(targets(Y), u[:, others])
    proposals = propose_periods(time, y, given.periods, is_date=given.is_date)
    seasons = {
        each.period: Season(j, each.period, inputs.radians(each.period / each.harmonics))
        for each in proposals
        if len(each.harmonics)
    }
    parts = series_parts(u, j, *seasons.values())
    latest = latest_rows(Observed(u, targets(Y), typical / rows.weights), parts)
    span = float(np.ptp(u[:, j])) or 1.0
    step = span / max(int(np.count_nonzero(np.diff(u[:, j]))), 1)
    switches = share_of_switches(rows.Y[:, 0])
    form = Form(parts, step, span, switches, j)
    best = weigh(form, latest)
    if given.is_date and ((days := step * inputs.scaling.scale[j]) < 2 or 28 <= days <= 31):
        place = j, float(inputs.scaling.center[j]), float(inputs.scaling.scale[j])
        part = (MonthEnds if days < 2 else MonthLength)(*place)
        best = _if_by_far(best, with_parts(best.form, part), latest)
    best = with_jumps(best, latest)
    for proposal in proposals[::-1] if given.periods is None else ():
        best = _without_chance(best, seasons[proposal.period], proposal, latest)
    return Found(best, inputs, targets, typical, latest)


def series_parts(u: np.ndarray, time: int, *others: Part) -> tuple[Part, ...]:
    """Give a constant, a slope and the other columns' lines, before some other parts."""
    lines = [Lines("slope", False, np.array([time]), u[:, [time]].mean(axis=0), np.ones(1))]
    if 1 < (d := u.shape[1]) <= _MOST_COLUMNS:
        lines.append(Lines.of("linear", u, np.delete(np.arange(d), time), fades=True))
    return Constant(False), *lines, *others


def latest_rows(rows: Observed, parts: tuple[Part, ...]) -> Observed:
    """Give the rows by which a series' settings are weighed, starting from 0."""
    n_weights = 4 + sum(len(part.groups) for part in parts)
    n = np.clip(_ROWS_TIMES_WEIGHTS_SQUARED // n_weights**2, _FEWEST_ROWS, _MOST_ROWS)
    latest = rows.take(slice(-n, None))
    return latest._replace(Y=latest.Y - latest.Y[0])


def _less_lines(y: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Take out the columns' lines, fitted to the latest changes from row to row."""
    if not 0 < 10 * columns.shape[1] < len(y):
        return y
    of_columns, of_y = (np.diff(each[-20_000:], axis=0) for each in (columns, y))
    return y - columns @ np.linalg.lstsq(of_columns, of_y, rcond=1e-6)[0]


def _if_by_far(best: Weighed, form: Form, rows: Observed) -> Weighed:
    """Take a form with one more part if it gains far more than chance would."""
    if best.under(form, rows).evidence < best.evidence:
        return best
    wider = weigh(form, rows)
    return wider if wider.evidence > best.evidence + _BY_FAR else best


def with_jumps(best: Weighed, rows: Observed) -> Weighed:
    """Take out the largest sudden changes, so that they do not pass for a trend."""
    spans: list[tuple[float, float]] = []
    for y in rows.Y.T[:MOST_TARGETS]:
        while len(spans) < MOST_JUMPS and (span := _sudden_change(best.form, rows.z, y)):
            jumps = Jumps(best.form.column, *np.array([*spans, span]).T.copy())
            if (wider := _if_by_far(best, with_parts(best.form, jumps), rows)) is best:
                break
            best, spans = wider, [*spans, span]
    return best


def _sudden_change(form: Form, z: np.ndarray, y: np.ndarray) -> tuple[float, float] | None:
    """Give the time before a large change that lasts, or that of a spike in the last two rows.

    Earlier spikes only raise the noise, as they should. A late one might be the start of a slope.
    """
    features, changes = np.diff(Parts(form.parts).unscaled(z), axis=0), np.diff(y)
    mostly_moves = np.count_nonzero(changes) > 0.75 * len(changes)  # unlike intermittent demand
    changes = changes - features @ np.linalg.lstsq(features, changes, rcond=1e-6)[0]
    # A running median keeps a jump and removes a spike.
    level, time = np.r_[0, changes.cumsum()], z[:, form.column]
    smooth = median_filter(level, 5, mode="mirror")
    lasting, brief = np.minimum(np.abs(np.diff(smooth)), np.abs(changes)), np.abs(level - smooth)
    large = _JUMP_IN_STEPS * np.sort(np.abs(changes))[:-2].mean()
    # The effects of other columns can hide a jump, so with such columns one is always proposed.
    if lasting.max() > large or z.shape[1] > 1:
        return -np.inf, time[lasting.argmax() :][:2].mean()
    if mostly_moves and brief[at := brief[-2:].argmax() - 2] > large:
        return time[at] - form.step / 2, time[at] + form.step / 2
    return None


def _without_chance(best: Weighed, season: Season, proposal: Proposal, rows: Observed) -> Weighed:
    """Drop a season that gains no more than the search for periods would by chance."""
    seen = np.ptp(rows.z[:, best.form.column])
    if seen < 0.99 * best.form.span and season.frequencies[0] * seen < 12 * np.pi:
        return best  # the latest rows hold under six cycles, so the whole periodogram decides
    form = replace(best.form, parts=tuple(part for part in best.form.parts if part is not season))
    bar = best.evidence - max(proposal.chance - 2, 0)
    # Adapting new draws is slow, so first see whether it loses by far under the present ones.
    if best.log_prior.any() and best.under(form, rows).evidence < bar - 0.1 * len(rows.z) - _BY_FAR:
        return best
    narrower = weigh(form, rows)
    return narrower if narrower.evidence > bar else best


def settings_of(series: Found, X: np.ndarray, likelihood: Likelihood) -> Settings:
    """Put thinned draws in the units in which the likeliest one's kernel has a variance of 1."""
    found, inputs, targets, weight, latest = series
    draws, best, chosen = found.form.settings(found.scores), 0, range(1, len(found.scores.T))
    unit = draws.kernel_at(best).variance
    factors = np.exp(np.log(found.multiples / found.multiples[:, [best]]).mean(axis=0)) / unit
    noises, deviations = weight * draws.noise * factors, np.sqrt(draws.of_parts * factors).T
    fade, d = None, X.shape[1]
    if d > 1:  # far outside a column's range, its line gives way to that line's usual variance
        fade = Fade.around(inputs(X), but=inputs.time)
        lost = np.array([part.fades for part in found.form.parts for _ in part.groups])
        deviations = np.c_[deviations, np.sqrt(np.mean(deviations[:, lost] ** 2, axis=1))]
    noise = float(noises[1:].mean() if chosen else noises[best])
    kernels = {i: draws.kernel_at(i).scaled(factors[i]) for i in (best, *chosen)}
    far = {i: kernels[i].variance + (d > 1) * float(deviations[i, -1] ** 2) for i in kernels}
    others = tuple(
        Draw(kernels[i], deviations[i].copy(), float(noises[i] / noise), far[i]) for i in chosen
    )
    # Distance is measured in time alone. The seasons' phases are kept only to report the periods.
    cycles = tuple(part.period for part in found.form.parts if isinstance(part, Season))
    stretch = np.where(np.arange(d + 2 * len(cycles)) == inputs.time, 1, NEGLIGIBLE)
    inputs = replace(inputs, cycles=cycles, stretch=stretch)
    parts = Parts(found.form.parts, fade, deviations[best].copy(), stretch)
    # The overall variance is uncertain too, so take its posterior mean. Each row counts for half,
    # since real errors have heavier tails than normal ones.
    n = max(len(latest.z) - 1, 6) / 2
    amplitude = targets.scale * np.sqrt(unit * found.multiples[:, best] * n / (n - 2))
    return Settings(
        inputs, kernels[best], noise, targets.center, amplitude, parts, likelihood, others
    )
