"""The sections of an mcRBM's report that speak of stages, where some rows were scored."""

from collections.abc import Sequence

import numpy as np

from phimap.report import drawing
from phimap.report.drawing import GREY, label, picture, row_shares
from phimap.report.page import Picture, Section, Table
from phimap.report.states import palette
from phimap.tables.names import counted
from phimap.workflows.recordings.stages import Hypnogram, StageSummary

_MOST_COLUMNS = 40


def kappa(confusion: np.ndarray) -> float:
    """Give Cohen's κ: the agreement beyond chance, as a share of the most that there could be."""
    shares = confusion / max(confusion.sum(), 1)
    by_chance = shares.sum(axis=0) @ shares.sum(axis=1)
    return float((shares.trace() - by_chance) / max(1 - by_chance, 1e-12))


def sections(stages: StageSummary, features: Sequence[str], are_powers: bool) -> list[Section]:
    """Give the agreement, the hypnograms, the hours, the bouts, the steps and the profiles."""
    reading = (
        "The line is at the stage that the model finds, and is broken where there is no signal. "
        "The strip above gives the scorer's stages, where there are any."
    )
    return [
        *[_agreement(stages)] * bool(stages.confusion.any()),
        Section("Stages over time", reading, [_hypnogram(stages, h) for h in stages.hypnograms]),
        *([_by_hour(stages)] if len(stages.by_hour) else []),
        _bouts(stages),
        _transitions(stages),
        _profiles(stages, features, are_powers),
    ]


def _agreement(stages: StageSummary) -> Section:
    scored, found = stages.confusion.sum(axis=1), stages.confusion.sum(axis=0)
    f1 = 2 * stages.confusion.diagonal() / np.maximum(scored + found, 1)
    rows = [
        [name, f"{n:,}", f"{own:.2f}"]
        for name, n, own in zip(stages.names, scored, f1, strict=True)
    ]
    folds = "other recordings" if stages.by_group else "the other four fifths of the scored rows"
    reading = (
        f"Each of {counted(int(scored.sum()), 'scored row')} was staged by a model that had only "
        f"the scores of {folds}. Cohen's κ is {kappa(stages.confusion):.2f}, where 0 is chance and "
        "1 is full agreement. A stage's F1 is 1 if it is always found and never given wrongly. "
        "Each line of the figure splits a scored stage by what was found, in percent."
    )
    shown = _matrix(stages, row_shares(stages.confusion), "found", "scored")
    return Section(
        "Agreement with the scorer", reading, [shown], Table(["stage", "scored rows", "F1"], rows)
    )


def _matrix(stages: StageSummary, shares: np.ndarray, across: str, down: str) -> Picture:
    ax = drawing.small(3.2, 4.2)
    drawing.heat_map(ax, shares, stages.names, stages.names, cmap="Blues", vmin=0, vmax=1)
    drawing.write_shares(ax, shares)
    ax.set(xlabel=across, ylabel=down)
    return picture(ax, f"The share of each {down} stage by {across} stage")


def _hypnogram(stages: StageSummary, own: Hypnogram) -> Picture:
    L, colours = len(stages.names), palette(len(stages.names))
    ax = drawing.wide(1.1 + 0.2 * (L + 1)).subplots()
    starts, ends, has_scores = own.edges[:-1], own.edges[1:], (own.scored >= 0).any()
    heights = np.where(own.found >= 0, own.found, np.nan)
    ax.step(own.edges, np.r_[heights, heights[-1]], where="post", c=GREY, lw=0.4)
    for each, height in (own.found, own.found), (own.scored, np.full(len(starts), -1)):
        on = each >= 0
        ax.hlines(height[on], starts[on], ends[on], colours[each[on]], lw=6, rasterized=True)
    ax.set_yticks(range(-1, L), ["scorer" * bool(has_scores), *map(label, stages.names)])
    ax.set(ylim=(L - 0.5, -1.6 if has_scores else -0.5), xlim=own.edges[[0, -1]])
    ax.set_title(label(own.group, 80), loc="left")
    if own.edges.dtype.kind == "M" and own.edges[0].astype("M8[Y]") == np.datetime64("1985"):
        ax.xaxis.get_offset_text().set_visible(False)  # an anonymous file has a clock and no date
    return picture(ax, f"Stages over time in {label(own.group)}")


def _by_hour(stages: StageSummary) -> Section:
    ax, minutes = drawing.wide(2.6).subplots(), 60 * row_shares(stages.by_hour)
    for own, below, name, colour in zip(
        minutes.T,
        (minutes.cumsum(axis=1) - minutes).T,
        stages.names,
        palette(len(stages.names)),
        strict=True,
    ):
        ax.bar(range(24), own, 0.92, below, align="edge", color=colour, label=label(name))
    ax.set(xlabel="hour of the day", ylabel="minutes an hour", xticks=range(0, 25, 3), xlim=(0, 24))
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
    reading = "Each bar shares out an hour of the clock, over all recordings that include it."
    return Section(
        "Time in each stage, by hour", reading, [picture(ax, "Minutes in each stage, by hour")]
    )


def _bouts(stages: StageSummary) -> Section:
    n_octaves, unit = np.flatnonzero(stages.lengths.any(axis=0))[-1] + 1, stages.seconds or 1
    spans = [
        f"{unit:g}",
        *(f"{unit * 2**k:,g} to {unit * (2 ** (k + 1) - 1):,g}" for k in range(1, n_octaves)),
    ]
    ax, shares = drawing.small(1 + 0.24 * n_octaves, 5.2), row_shares(stages.lengths).T[:n_octaves]
    drawing.heat_map(ax, shares, spans, stages.names, cmap="Blues", vmin=0, vmax=1)
    drawing.write_shares(ax, shares)
    ax.set(xlabel="stage", ylabel="seconds" if stages.seconds else "rows")
    reading, table = "Each column splits a stage's bouts by their length, in percent.", None
    if stages.n_bouts[0] < stages.confusion.sum() / 2:  # scattered rows show no bouts
        names = (
            "the scorer",
            "the likeliest stage of each row",
            "paths drawn from the model, on average",
        )
        table = Table(
            ["counted on", "bouts"],
            [[k, f"{n:,.0f}"] for k, n in zip(names, stages.n_bouts, strict=True)],
        )
        reading += (
            " The table counts bouts in the scored rows. The likeliest stages, which the figures "
            "and phimap transform give, pass over brief bouts; drawn paths have as many as the "
            "model expects."
        )
    return Section(
        "Bouts of each stage", reading, [picture(ax, "Bouts by stage and length")], table
    )


def _transitions(stages: StageSummary) -> Section:
    shares = row_shares(stages.transitions - np.diag(stages.transitions.diagonal()))
    reading = "Each line gives where a stage's bouts lead when they end, in percent."
    return Section(
        "Transitions between stages", reading, [_matrix(stages, shares, "next", "ending")]
    )


def _profiles(stages: StageSummary, features: Sequence[str], are_powers: bool) -> Section:
    shown = np.sort(np.argsort(-abs(stages.profiles).max(axis=0))[:_MOST_COLUMNS])
    ax, rows = drawing.small(1 + 0.2 * len(shown), 5.2), [features[j] for j in shown]
    image = drawing.heat_map(
        ax, stages.profiles[:, shown].T, rows, stages.names, cmap="RdBu_r", vmin=-2, vmax=2
    )
    ax.figure.colorbar(image, ax=ax, label="deviations", extend="both", aspect=15)
    return Section(
        f"Each stage's {'band powers' if are_powers else 'columns'}",
        "Red is above the mean of all rows, and blue is below, on the scale that the model sees.",
        [picture(ax, "Each stage's mean in each column")],
    )
