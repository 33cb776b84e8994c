"""The sections of a GP's report on a target in time: the forecast, the trend and the seasons."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator

from phimap.data.frames import local_days, to_days
from phimap.gp.columns import Parsed
from phimap.gp.likelihoods.base import Latent, RegressorLikelihood
from phimap.gp.reporting import answers, likelihood_of
from phimap.report import drawing
from phimap.report.drawing import BLUE, GREY, ORANGE, label, picture
from phimap.report.page import Picture, Section
from phimap.tables.encoder import encoding_of
from phimap.workflows.supervised.groups import codes_of_keys
from phimap.workflows.supervised.model import TableModel
from phimap.workflows.supervised.series import Series
from phimap.workflows.supervised.summary import BySeries, Example, summary_of

_POINTS, _MOST_AHEAD = 300, 500
_DARK = "#3e4c59"


def of_table(model: TableModel) -> list[Section]:
    """Draw the series and take it apart, if the model has a column of times."""
    series = summary_of(model).series
    return (
        []
        if series is None
        else [_forecast(model, series), *_tests(model, series), _parts(model, series)]
    )


def of_many(model: TableModel, found: BySeries) -> list[Section]:
    """Show how the series fared beside their baselines, and draw the largest and the worst."""
    ax, edges = drawing.small(2.6, 5.2), np.linspace(-2, 2, 25)
    counts = np.histogram(np.clip(np.log2(found.ratios), -2, 2), edges)[0]
    ax.bar(
        edges[:-1], counts, 0.95 / 6, align="edge", color=np.where(edges[1:] > 0.01, ORANGE, BLUE)
    )
    ax.set_xticks(range(-2, 3), ["¼ or less", "½", "the same", "twice", "4 times or more"])
    ax.set(xlabel="mean absolute error, over the baseline's", ylabel="series")
    ax.locator_params("y", integer=True)
    bands = (
        " Orange is the test: a forecast of the latest rows from the earlier ones. Blue, if it is "
        "there, is the forecast from all of them. Bands are 95% intervals."
    )
    return [
        Section(
            "Series by series",
            f"{found.verdict()} Over a few rows, some lose by chance.",
            [picture(ax, "The series' errors over their baselines'")],
        ),
        Section(
            "The largest series", bands.strip(), [_example(model, one) for one in found.largest]
        ),
        Section(
            "The worst series",
            "These fared worst beside their baselines, for their size. Look for a change that "
            "their past could not show.",
            [_example(model, one) for one in found.worst],
        ),
    ]


def _example(model: TableModel, one: Example) -> Picture:
    summary, encoding, ax = summary_of(model), encoding_of(model.encoder), drawing.small(2.6, 4.4)
    assert summary.series is not None and summary.calendars is not None
    column: Any = encoding.column(summary.series.column)
    keys = summary.calendars.labels[[one.group]]
    ax.plot(column.spell(one.record[:, 0]), one.record[:, 1], c=_DARK, lw=0.8, zorder=3)
    _band(ax, column.spell(one.forecast[:, 0]), *one.forecast.T[1:4], ORANGE, "test")
    if len(encoding.columns) == 1 and model.exposure is None:
        n = int(np.clip(len(one.record) / 6, 2, _MOST_AHEAD))
        cells = summary.calendars.next_times(summary.series, column, n, np.array([one.group]))
        later = to_days(pd.Series(cells)) if column.kind == "date" else cells.to_numpy()
        groups = codes_of_keys(pd.DataFrame(keys)).repeat(n)
        said = answers(model.gp, Parsed(later[:, None]), {"groups": groups})
        _band(
            ax, column.spell(later), said["predicted"], said["low"], said["high"], BLUE, "forecast"
        )
    if column.kind == "date":
        ax.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=7))
    title = "\n".join(label(key, 50) for key in keys[0, :3])
    ax.set(title=title, ylabel=label(model.target))
    return picture(ax, title)


def _in_words(period: float, column: Any) -> str:
    """Write the length of a season."""
    if column.kind != "date":
        return f"{period:.4g}"
    return f"{period:.4g} days" if period > 1.5 else f"{24 * period:.3g} hours"


def _forecast(model: TableModel, series: Series) -> Section:
    encoding, ax = encoding_of(model.encoder), drawing.wide(3.4).subplots()
    column: Any = encoding.column(series.column)
    times, y = series.record.T
    ax.plot(_on_clock(model, series, times), y, c=_DARK, lw=0.8, label="actual", zorder=3)
    reading = "The dark line is the target, averaged over rows that are close in time."
    if series.forecast is not None:
        _band(
            ax,
            _on_clock(model, series, series.forecast[:, 0]),
            *series.forecast.T[1:4],
            ORANGE,
            "test",
        )
        reading += " The orange test is the latest rows, forecast from the earlier ones."
    if len(encoding.columns) == 1 and model.exposure is None:
        n = int(np.clip(np.ptp(times) / series.spacing / 8, 2, _MOST_AHEAD))
        later = series.next_times(column, n)
        said = answers(model.gp, Parsed(later[:, None]))
        ends = said["predicted"], said["low"], said["high"]
        _band(ax, _on_clock(model, series, later), *ends, BLUE, "forecast")
        reading += " The blue forecast is that of the model of all the rows."
    ax.set(ylabel=label(model.target), xlabel=_axis(series))
    ax.legend(loc="best", ncols=3)
    reading += " Bands are 95% intervals." * bool(ax.collections)
    return Section("The series and its forecast", reading, [picture(ax, "The series")])


def _tests(model: TableModel, series: Series) -> list[Section]:
    """Draw the forecasts from the latest origins closely, and their errors by distance ahead."""
    held = summary_of(model).held_out
    if series.by_distance is None or series.forecast is None or held is None:
        return []
    near, errors = drawing.wide(3.0).subplots(), drawing.small(2.6, 4.4)
    times = _on_clock(model, series, series.forecast[:, 0])
    _band(near, times, *series.forecast.T[1:4], ORANGE, "forecast")
    near.plot(times, series.forecast[:, 4], c=_DARK, lw=0.8, label="actual", zorder=5)
    near.set(ylabel=label(model.target), xlabel=_axis(series))
    steps, own, naive = series.by_distance.T
    errors.plot(steps, own, "o-", c=BLUE, ms=3, label="model")
    errors.plot(steps, naive, "o-", c=GREY, ms=3, label=held.scores.baseline)
    errors.set(xlabel="steps ahead", ylabel="mean absolute error", ylim=(0, None))
    near.legend(ncols=2)
    errors.legend()
    reading = (
        f"These are the forecasts of {held.scores.on_forecast()}. Each knew only the rows before "
        "its origin, so the band starts anew at each."
    )
    pictures = [picture(near, "The test forecasts"), picture(errors, "Error by distance ahead")]
    return [Section("How far ahead it holds", reading, pictures)]


def _on_clock(model: TableModel, series: Series, times: np.ndarray) -> np.ndarray:
    """Give times to draw, as the clocks of their own zone show them."""
    column = encoding_of(model.encoder).column(series.column)
    return column.spell(local_days(times, series.zone))


def _axis(series: Series) -> str:
    return label(series.column) + f" ({series.zone})" * (series.zone is not None)


def _band(ax: Any, x: np.ndarray, *rest: Any) -> None:
    mean, low, high, colour, name = rest
    ax.fill_between(x, low, high, color=colour, alpha=0.25, lw=0)
    ax.plot(x, mean, c=colour, lw=1.2, label=name, zorder=4)


def _in_units(likelihood: RegressorLikelihood, latent: Any) -> np.ndarray:
    """Give the target at some values of the latent function."""
    values = np.asarray(latent)[:, None]
    return likelihood.quantile(Latent(values, 0 * values, 0 * values), np.zeros(1))[:, 0]


def _parts(model: TableModel, series: Series) -> Section:
    encoding = encoding_of(model.encoder)
    column: Any = encoding.column(series.column)
    first, last, likelihood = series.record[0, 0], series.latest[-1], likelihood_of(model.gp)
    is_log = likelihood.is_logarithmic

    def components(times: np.ndarray) -> Any:
        values = np.tile(encoding.typical, (len(times), 1))
        values[:, encoding.names.index(series.column)] = times
        return model.gp.components(Parsed(values))

    def drawn(times: np.ndarray, values: Any, title: str, meaning: str) -> Picture:
        ax = drawing.small(2.6, 4.4)
        ax.plot(
            _on_clock(model, series, times),
            values,
            c=BLUE,
            lw=1.4,
            marker="." if len(times) < 30 else None,
        )
        if column.kind == "date":
            ax.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=7))
        ax.grid(axis="y", color=GREY, alpha=0.15)
        ax.set(title=title, ylabel=meaning, xlabel=_axis(series))
        return picture(ax, title)

    times = np.linspace(first, last, _POINTS)
    found = components(times)
    seasons = [name for name in found if name.startswith("season ")]
    rest = found.drop(columns=[*seasons, "kernel"])
    # Only the trend may vary here: the calendar's own columns would show as a false ripple.
    trend = found["trend"] - found["trend"].mean() + rest.to_numpy().sum(axis=1).mean()
    trend += found["kernel"].mean()
    pictures = [drawn(times, _in_units(likelihood, trend), "trend", label(model.target))]
    level = np.full(1, trend.iloc[-1])
    for period in model.gp.periods_:
        if (name := f"season {period:.6g}") not in seasons:
            continue
        n = int(np.clip(round(period / series.spacing), 2, _POINTS))
        times = last - period * np.linspace(1, 0, n + 1)
        own, title = components(times)[name], f"season of {_in_words(period, column)}"
        added = _in_units(likelihood, level + own) - _in_units(likelihood, level)
        pictures.append(
            drawn(times, np.exp(own) if is_log else added, title, "factor" if is_log else "added")
        )
    lengths = " and ".join(_in_words(period, column) for period in model.gp.periods_)
    reading = "The trend is the slow part of the model, which goes on in a forecast. " + (
        f"The seasons, of {lengths}, are drawn as they were last, since their shapes may drift. "
        f"They {'multiply' if is_log else 'add to'} the trend."
        if seasons
        else "No season was found."
    )
    return Section("Trend and seasons", reading, pictures)
