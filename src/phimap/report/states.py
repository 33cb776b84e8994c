"""The sections of an mcRBM's report that describe its states."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.patches import Patch

from phimap.report import drawing
from phimap.report.drawing import label, picture, row_shares
from phimap.report.page import Picture, Section
from phimap.workflows.recordings.summary import Bouts, StateSummary, Timeline

_MOST_COLUMNS = 40
_MOST_MATRICES = 12
_MOST_WRITTEN = 14  # states, whose percentages fit into a small matrix
_REST = "#d5dae0"


def sections(summary: StateSummary, features: Sequence[str], is_markov: bool) -> list[Section]:
    """Give the profiles, the transitions, the states in time, and those by label and by group."""
    in_time = _hypnograms(summary) if is_markov else _in_time(summary)
    found = [_profiles(summary, features, is_markov), _transitions(summary), in_time]
    if summary.bouts.lengths.any():
        found.append(_bout_lengths(summary, summary.bouts))
    if summary.label_names:
        found.append(_by_label(summary))
    if summary.n_groups > 1:
        found.append(_by_group(summary))
        if summary.bouts.transitions.any():
            found.append(_transitions_by_group(summary, summary.bouts))
    return found


def _names(summary: StateSummary) -> list[str]:
    names = [str(state) for state in range(len(summary.counts))]
    return [*names[:-1], "rest"] if summary.has_rest else names


def _profiles(summary: StateSummary, features: Sequence[str], is_markov: bool) -> Section:
    shown = np.sort(np.argsort(-abs(summary.profiles).max(axis=0))[:_MOST_COLUMNS])
    figure = drawing.wide(1.7 + 0.2 * len(shown))
    top, ax = figure.subplots(2, sharex=True, height_ratios=[1, 0.2 * len(shown) + 0.2])
    shares = 100 * row_shares(summary.counts)
    bars = top.bar(range(len(shares)), shares, color=drawing.GREY)
    top.bar_label(bars, fmt="%.1f", fontsize=7.5)
    top.set(ylabel="% of rows", yticks=[])
    top.spines["left"].set_visible(False)
    values, rows = summary.profiles[:, shown].T, [features[i] for i in shown]
    image = drawing.heat_map(ax, values, rows, _names(summary), cmap="RdBu_r", vmin=-2, vmax=2)
    ax.set(xlabel="state")
    figure.colorbar(image, ax=ax, label="deviations", extend="both", pad=0.02, aspect=15)
    kind = "one of a hidden Markov model" if is_markov else "one on-off pattern of the units"
    return Section(
        "State profiles",
        f"A state is {kind}, and 0 is the commonest. Read a state from top "
        "to bottom: red where its rows lie above the mean of all rows, and blue where below. Two "
        "states with one profile differ in how widely their rows spread."
        + " The columns that differ most are shown."
        * (len(shown) < len(features)),
        [picture(figure, "Each state's share of the rows, and its mean in each column")],
    )


def _transitions(summary: StateSummary) -> Section:
    n_steps, names = summary.transitions.sum(), _names(summary)
    if not n_steps:
        return Section("Transitions", "No two rows of one group follow each other in time.")
    figure = drawing.wide(1.6 + 0.17 * len(names))
    ax, shares = figure.subplots(), row_shares(summary.transitions)
    drawing.heat_map(ax, shares, names, names, cmap="Blues", vmin=0, vmax=1)
    drawing.write_shares(ax, shares)
    ax.set(xlabel="next state", ylabel="state")
    order = (
        "Steps across a break in time are left out."
        if summary.timed
        else "No time was given, so the file's order stands for it."
    )
    return Section(
        "Transitions",
        "Each line gives where a state's rows go next, in percent: a dark diagonal means lasting "
        f"states, and lines that look alike mean that the order tells nothing. {n_steps:,} steps "
        f"join rows of one group. {order}",
        [picture(figure, "The share of steps from each state to each state")],
    )


def _over_time(summary: StateSummary, draw: Callable[..., None]) -> list[Picture]:
    pictures = [_timeline(summary, timeline, "", draw) for timeline in summary.timelines]
    if summary.timelines[0].states.sum() > len(summary.close_up.starts):
        title = f"{len(summary.close_up.starts)} rows from the middle, one by one"
        pictures.append(_timeline(summary, summary.close_up, title, draw))
    return pictures


def _first_of(n_shown: int, summary: StateSummary) -> str:
    text = f" These are the first {n_shown} of {summary.n_groups:,} groups."
    return text * (summary.n_groups > n_shown)


def _hypnograms(summary: StateSummary) -> Section:
    return Section(
        "Hypnogram",
        "The line is at the commonest state of the rows at that time. Breaks are closed up, so "
        "the axis counts rows."
        + " The strip above gives the labels, and states with one commonest label share its hue."
        * bool(summary.label_names)
        + _first_of(len(summary.timelines), summary),
        _over_time(summary, _hypnogram),
    )


def _in_time(summary: StateSummary) -> Section:
    return Section(
        "States over time",
        "Each colour's height is that state's share of the rows at that time. Breaks are closed "
        "up, so the axis counts rows."
        + " The strip above gives the labels, and states with one commonest label share its hue."
        * bool(summary.label_names)
        + _first_of(len(summary.timelines), summary),
        _over_time(summary, _shares),
    )


def palette(count: int) -> np.ndarray:
    """Give so many colours that are easy to tell apart."""
    pairs = colormaps["tab20"](np.r_[0:14:2, 16, 18, 1:14:2, 17, 19, 14, 15])
    return np.resize(pairs, (count, 4))


def _state_colours(summary: StateSummary) -> tuple[np.ndarray, list[Any]]:
    """Give the order in which states are stacked, and each one's colour."""
    count = len(summary.counts) - summary.has_rest
    order, colours = np.arange(count), palette(count)
    if summary.label_names:
        commonest = summary.by_label[:count].argmax(axis=1)
        order, colours = commonest.argsort(kind="stable"), palette(len(summary.label_names))
        colours = colours[commonest]
        for own in np.unique(commonest):
            kin = commonest == own
            tint = np.linspace(-0.25, 0.75, kin.sum())[:, None] * (kin.sum() > 1)
            rgb = colours[kin, :3]
            colours[kin, :3] = rgb + tint * np.where(tint < 0, rgb, 1 - rgb)
    return np.r_[order, np.arange(count, len(summary.counts))], [*colours, _REST]


def _stack(ax: Any, counts: np.ndarray, colours: Sequence[Any]) -> None:
    shares = row_shares(np.vstack([counts, counts[-1:]])).T
    style = {"step": "post", "lw": 0, "antialiased": False, "rasterized": True}
    ax.stackplot(range(len(counts) + 1), shares, colors=colours, **style)
    ax.set(xlim=(0, len(counts)), ylim=(0, 1), yticks=[])
    ax.spines[:].set_visible(False)


def _key(ax: Any, names: Sequence[str], colours: Sequence[Any], across: int) -> None:
    patches = [Patch(color=colour) for colour in colours]
    style = {"handlelength": 0.9, "columnspacing": 0.8, "handletextpad": 0.4, "borderaxespad": 0}
    ax.legend(patches, names, ncols=across, loc="upper left", bbox_to_anchor=(1.01, 1), **style)


def _shares(ax: Any, summary: StateSummary, counts: np.ndarray) -> None:
    (order, colours), names = _state_colours(summary), _names(summary)
    _stack(ax, counts[:, order], [colours[i] for i in order])
    _key(ax, [names[i] for i in order], [colours[i] for i in order], 3)


def _hypnogram(ax: Any, summary: StateSummary, counts: np.ndarray) -> None:
    (order, colours), names = _state_colours(summary), _names(summary)
    states, edges = counts.argmax(axis=1), np.arange(len(counts) + 1)
    heights = order.argsort()[states]
    ax.stairs(heights, edges, baseline=None, color=drawing.GREY, lw=0.4)
    ax.hlines(heights, edges[:-1], edges[1:], [colours[i] for i in states], lw=5, rasterized=True)
    ax.set_yticks(range(len(order)), [names[i] for i in order])
    ax.set(xlim=(0, len(counts)), ylim=(len(order) - 0.5, -0.5))


def _timeline(
    summary: StateSummary, timeline: Timeline, title: str, draw: Callable[..., None]
) -> Picture:
    labels = summary.label_names[:12]
    strip = 0.25 + 0.18 * -(-len(labels) // 3) if labels else 0
    figure = drawing.wide(2.3 + strip)
    if labels:
        top, ax = figure.subplots(2, sharex=True, height_ratios=[strip, 1.6])
        _stack(top, timeline.labels, list(palette(len(summary.label_names))))
        _key(top, [label(name) for name in labels], list(palette(len(labels))), 3)
        top.set(ylabel="label")
        top.tick_params(length=0)
    else:
        top = ax = figure.subplots()
    draw(ax, summary, timeline.states)
    ticks = np.unique(np.linspace(0, len(timeline.starts) - 1, 6).astype(int))
    times = timeline.starts[ticks]
    dated = times.dtype.kind == "M"
    written = pd.Index(times).astype(str) if dated else [f"{time:,.9g}" for time in times]
    ax.set_xticks(ticks, [text.replace(" ", "\n") for text in written])
    ax.set(xlabel="time" if summary.timed else "row", ylabel="state")
    title = ": ".join(filter(None, [label(timeline.group), title]))
    top.set_title(title, loc="left")
    return picture(figure, f"States over time in {title}")


def _shares_by(summary: StateSummary, shares: np.ndarray, rows: list[str], name: str) -> Picture:
    figure = drawing.wide(0.8 + 0.26 * len(rows))
    ax = figure.subplots()
    drawing.heat_map(ax, shares, rows, _names(summary), cmap="Blues", vmin=0, vmax=1)
    drawing.write_shares(ax, shares)
    ax.set(xlabel="state", ylabel=name)
    return picture(figure, f"The share of rows by state and {name}")


def _by_label(summary: StateSummary) -> Section:
    totals = summary.by_label.sum(axis=0)
    return Section(
        "States against labels",
        "Each column splits a state's rows by label, in percent: one dark cell means that the "
        "state tells the label. The states were found without them. The commonest label among the "
        f"other rows of a row's state is right for {summary.agreement:.1%} of the rows, against "
        f"{totals.max() / totals.sum():.1%} for the commonest label of all. The states hold "
        f"{summary.information:.0%} of the labels' information, a figure that rare states flatter.",
        [_shares_by(summary, row_shares(summary.by_label).T, summary.label_names, "label")],
    )


def _by_group(summary: StateSummary) -> Section:
    return Section(
        "States by group",
        "Each line gives the percentage of a group's rows in each state. A state that one group "
        "has to itself may be a real difference, or a fault of that recording."
        + _first_of(len(summary.group_names), summary),
        [_shares_by(summary, row_shares(summary.by_group), summary.group_names, "group")],
    )


def _bout_lengths(summary: StateSummary, bouts: Bouts) -> Section:
    n_octaves = np.flatnonzero(bouts.lengths.any(axis=0))[-1] + 1
    spans = ["1", *(f"{2**k:,} to {2 ** (k + 1) - 1:,}" for k in range(1, n_octaves))]
    pictures = [_shares_by(summary, row_shares(bouts.lengths).T[:n_octaves], spans, "bout length")]
    groups = summary.group_names
    figure = drawing.wide(0.8 + 0.26 * len(groups))
    ax, means = figure.subplots(), summary.by_group / np.maximum(bouts.by_group, 1)
    drawing.heat_map(
        ax, means, groups, _names(summary), cmap="Oranges", vmin=0, vmax=2 * means.max()
    )
    for row, column in np.argwhere(means):
        ax.text(column, row, f"{means[row, column]:.1f}", ha="center", va="center", size=7.5)
    ax.set(xlabel="state", ylabel="group")
    return Section(
        "Bout lengths",
        "A bout is a run of rows in one state, which a break also ends. Each column of the first "
        "figure splits a state's bouts by their number of rows, in percent. The second gives the "
        "mean length in each group." + _first_of(len(groups), summary),
        [*pictures, picture(figure, "The mean length of a bout, by state and group")],
    )


def _transitions_by_group(summary: StateSummary, bouts: Bouts) -> Section:
    pictures, names = [], _names(summary)
    for group, counts in zip(summary.group_names[:_MOST_MATRICES], bouts.transitions, strict=False):
        ax = drawing.small(3.4, 4.2)
        shares = row_shares(counts - np.diag(counts.diagonal()))
        drawing.heat_map(ax, shares, names, names, cmap="Blues", vmin=0, vmax=1)
        if len(names) <= _MOST_WRITTEN:
            drawing.write_shares(ax, shares)
        ax.set(title=label(group), xlabel="next state", ylabel="state")
        pictures.append(picture(ax, f"Where bouts lead in {label(group)}"))
    return Section(
        "Transitions by group",
        "Each line gives where a state's bouts lead when they end, in percent. All groups share "
        "the states' numbers." + _first_of(len(pictures), summary),
        pictures,
    )
