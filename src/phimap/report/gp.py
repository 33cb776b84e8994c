"""The report of a GP: how well it predicts, whether its error bars hold, and what it relies on."""

from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator

from phimap.gp.classifier import GPClassifier
from phimap.report import drawing, findings, held_out, maps, series
from phimap.report.drawing import BLUE, GREY, label, picture
from phimap.report.page import Page, Picture, Section, Table
from phimap.tables.columns import Category
from phimap.tables.names import counted, number, quoted
from phimap.workflows.supervised.inspection import Inspection
from phimap.workflows.supervised.model import TableModel
from phimap.workflows.supervised.scores import Scores
from phimap.workflows.supervised.summary import FitSummary, summary_of

_MOST_RANKED, _MOST_EFFECTS, _MOST_CURVES, _MOST_LISTED = 20, 6, 6, 4


def of_table(model: TableModel) -> Page:
    """Report on a model that ``phimap fit`` made."""
    summary = summary_of(model)
    title, held = f"Predicting {model.target}", summary.held_out
    lead = f"A Gaussian process, fitted to {counted(summary.n_rows, 'row')} of {summary.source}."
    if held is not None and summary.by_series is not None:
        lead += f" Each series of {quoted(held.group)} has its own model. The scores are of their "
        lead += f"latest {counted(held.scores.n_rows, 'row')}, forecast from the earlier ones."
        each = series.of_many(model, summary.by_series)
        sections = [_scores(held.scores, summary), *each, _columns(model)]
        return Page(title, lead, _headline(held.scores), sections, summary.warnings)
    is_classes = isinstance(model.gp, GPClassifier)
    drawn = [] if is_classes else [*series.of_table(model), *maps.of_table(model)]
    if held is None:
        warning = "There were too few rows or groups to hold some out, so nothing here scores it."
        return Page(
            title,
            lead,
            [],
            [*drawn, findings.settings(model), _columns(model)],
            [warning, *summary.warnings],
        )
    inspection = Inspection(model.target, model.gp, held)
    checks = held_out.of_classes if is_classes else held_out.of_numbers
    rows = f"{counted(len(held.y), 'row')} that were held out"
    if held.is_forecast:
        rows = f"{held.scores.on_forecast()}, which were held out"
    elif held.group is not None:
        rows += f", in whole groups of {quoted(held.group)},"
    last = f" The checks of single rows are of the last {len(held.y):,}." * (
        held.scores.origins > 1
    )
    return Page(
        title,
        f"{lead} Its scores are of {rows} and predicted without themselves.{last}",
        _headline(held.scores),
        [
            _scores(held.scores, summary),
            *drawn,
            *checks(inspection),
            *_of_columns(model, inspection),
            _columns(model),
        ],
        summary.warnings,
    )


def _headline(scores: Scores) -> list[tuple[str, str]]:
    return [(own, f"{name}; {scores.baseline} {plain}") for name, own, plain in scores.lines()]


def _scores(scores: Scores, summary: FitSummary) -> Section:
    latest, known = summary.latest, summary.known
    headings, rows = ["", "model", scores.baseline], scores.lines()
    reading = f"{scores.against_linear()} {scores.on_baseline()}".strip()
    if known is not None:
        headings += ["model, known groups", f"{known.baseline}, known groups"]
        rows = [row + own[1:] for row, own in zip(rows, known.lines(), strict=True)]
        reading += (
            " The first figures are for groups that the model had never met. The others are for "
            f"{counted(known.n_rows, 'more row')} of groups that it knew."
        )
    if latest is not None:
        headings += ["model, latest rows", f"{latest.baseline}, latest rows"]
        rows = [row + late[1:] for row, late in zip(rows, latest.lines(), strict=True)]
        reading += (
            f" The latest {latest.n_rows:,} rows were predicted by a model of the earlier "
            "ones alone. For a forecast, those are the figures to expect."
        )
        reading += f" {latest.on_baseline()}" * (latest.baseline != scores.baseline)
    return Section("Scores", reading, table=Table(headings, rows))


def _of_columns(model: TableModel, inspection: Inspection) -> list[Section]:
    """Give the sections on the columns. A column of times has its own."""
    timed, names = summary_of(model).series, inspection.encoding.names
    time = [] if timed is None else [names.index(timed.column)]
    if len(names) == len(time):
        return [findings.worst_rows(inspection, time), findings.settings(model, [])]
    rises = inspection.importances()
    rises[rises < 1e-4 * rises.max()] = 0  # what is left is chance and rounding
    order = np.argsort(-rises, kind="stable")
    others = [j for j in order.tolist() if j not in time]
    main = others[: np.clip(np.count_nonzero(rises[others]), 1, _MOST_EFFECTS)]
    return [
        findings.worst_rows(inspection, (time + main)[:_MOST_LISTED]),
        *_reliance(inspection, rises, order[:_MOST_RANKED], main),
        *findings.interactions(inspection, main),
        findings.settings(model, others),
    ]


def _reliance(
    inspection: Inspection, rises: np.ndarray, order: np.ndarray, main: list[int]
) -> list[Section]:
    columns = inspection.columns
    is_classes = isinstance(inspection.gp, GPClassifier)
    measure = "probability" if is_classes else "prediction"
    ax = drawing.small(0.8 + 0.24 * len(order), 5.2)
    bars = ax.barh(range(len(order)), rises[order], color=BLUE)
    ax.bar_label(bars, [number(rise) for rise in rises[order]], padding=3, fontsize=8)
    drawing.name_ticks(ax.yaxis, [columns[j].name for j in order])
    ax.set(xlabel=f"change in the {measure}", ylim=(len(order) - 0.4, -0.6), xticks=[])
    ax.margins(x=0.15)
    per_unit = " at an exposure of 1" * ("exposure" in inspection.held.about)
    band = (
        "The band spans the middle half of those rows."
        if is_classes
        else "The band is the model's 95% interval for that mean."
    )
    return [
        Section(
            "Which columns matter",
            f"Each bar is the typical change in a {measure} when that column is shuffled. "
            "Columns that repeat each other share the credit, or one takes it all."
            + f" These are the first {len(order)} of {len(rises):,}."
            * (len(order) < len(rises)),
            [picture(ax, "The columns, ranked by permutation")],
        ),
        Section(
            "What the main columns do",
            "Each figure sets one column to each value in turn, in up to 20 rows, and gives the "
            f"mean prediction{per_unit}. {band} This describes the model, and shows no cause.",
            [_effect(inspection, j) for j in main],
        ),
    ]


def _effect(inspection: Inspection, j: int) -> Picture:
    column, effect = inspection.columns[j], inspection.effect(j)
    ax, x = drawing.small(2.5, 3.1), column.spell(effect.grid)
    names: Any = getattr(inspection.gp, "classes_", [None])
    shown = np.sort(np.argsort(-np.ptp(effect.mean, axis=0), kind="stable")[:_MOST_CURVES])
    for i, curve in enumerate([1] if len(names) == 2 else shown):
        mean, low, high = (part[:, curve] for part in effect[1:])
        style = {"color": drawing.SERIES[i], "label": label(names[curve], 14)}
        if isinstance(column, Category):
            at = effect.grid + 0.1 * (i - (len(shown) - 1) / 2) * (len(names) > 2)
            ax.vlines(at, low, high, color=style["color"], alpha=0.35, lw=5)
            ax.plot(at, mean, "o", ms=4, **style)
        else:
            ax.fill_between(x, low, high, color=style["color"], alpha=0.2, lw=0)
            ax.plot(x, mean, lw=1.4, marker="." if len(x) < 8 else None, **style)
    if isinstance(column, Category):
        drawing.name_ticks(ax.xaxis, [label(level, 14) for level in x], fontsize=8)
        ax.set(xlim=(-0.5, len(x) - 0.5))
    elif x.dtype.kind == "M":
        ax.xaxis.set_major_locator(AutoDateLocator(minticks=2, maxticks=5))
    else:
        ax.locator_params("x", nbins=4)
    if len(names) > 2:
        ax.legend(fontsize=7.5)
    ax.grid(axis="y", color=GREY, alpha=0.15)
    meanings = {1: "predicted", 2: f"probability of {label(names[-1], 14)}"}
    ax.set(title=label(column.name), ylabel=meanings.get(len(names), "probability"))
    return picture(ax, f"The effect of {column.name}")


def _columns(model: TableModel) -> Section:
    choices = model.gp.choices_
    likelihood = (
        f", and the likelihood {name}" if (name := getattr(model.gp, "likelihood_", "")) else ""
    )
    learned = " The GP also sees an mcRBM's features of them." * (model.rbm is not None)
    return Section(
        "How the table was read",
        f"Check that each column was taken for what it is.{learned} The kernel is "
        f"{choices['kernel']}, with {counted(choices['kernel_terms'], 'term')}{likelihood}.",
        table=Table(["column", "taken as"], list(model.encoder.summary_.items()), n_words=2),
    )
