"""The report of ``phimap monitor``: the score against its limit, and each episode's columns."""

import numpy as np
import pandas as pd

from phimap.mcrbm.states.sequences import Succession
from phimap.report import drawing
from phimap.report.drawing import BLUE, ORANGE, label, picture
from phimap.report.page import Page, Picture, Section, Table
from phimap.workflows.recordings.monitoring import Watched

_MOST_GROUPS, _MOST_EPISODES, _MOST_POINTS = 8, 30, 2000


def of_watched(watched: Watched, source: str, false_alarm_rate: float) -> Page:
    """Report on a table's alarms."""
    episodes, known = watched.episodes(), watched.known
    order = Succession.of(len(watched.scores), known.groups, known.time).rows
    alarms = np.bincount(known.groups, watched.scores > watched.limit)
    shown = np.sort(np.argsort(-alarms, stable=True)[:_MOST_GROUPS])
    with drawing.house_style():
        pictures = [_scores(watched, order[known.groups[order] == group]) for group in shown]
    longest = np.sort(np.argsort([-len(each) for each in episodes], stable=True)[:_MOST_EPISODES])
    rows = [_described(watched, episodes[i]) for i in longest]
    sections = [
        Section(
            "The score against its limit",
            f"Rows above the orange line raise an alarm, as {100 * false_alarm_rate:g}% of normal "
            "rows may. So lone alarms are to be expected, and lasting ones are not."
            + f" These are the {len(shown)} groups with the most."
            * (len(shown) < len(alarms)),
            pictures,
        ),
        Section(
            "Episodes",
            "Each column comes with the share of the alarms for which it was blamed first."
            + f" These are the {len(rows)} longest." * (len(rows) < len(episodes)),
            table=Table(["from", "blamed", "alarms", "highest score"], rows, 2),
        ),
    ]
    share = alarms.sum() / max(np.isfinite(watched.scores).sum(), 1)
    figures = [(f"{share:.1%}", "of the rows raise an alarm"), (f"{len(episodes):,}", "episodes")]
    return Page(f"Alarms in {source}", watched.verdict(), figures, sections[: 1 + bool(rows)])


def _scores(watched: Watched, rows: np.ndarray) -> Picture:
    """Draw the highest score of each span of rows, so that no alarm is thinned away."""
    known, starts = watched.known, np.arange(0, len(rows), -(-len(rows) // _MOST_POINTS))
    x = (watched.lines if known.time is None else known.time)[rows[starts]]
    ax = drawing.wide(2.4).subplots()
    ax.plot(x, np.fmax.reduceat(watched.scores[rows], starts), c=BLUE, lw=0.8)
    ax.axhline(watched.limit, c=ORANGE, lw=1)
    ax.set_yscale("symlog", linthresh=10, linscale=2)
    ax.yaxis.set_major_formatter("{x:g}")  # The default is mathematical text, which is off here.
    ax.set(ylabel="anomaly score", xlabel="row" * (known.time is None), ylim=(0, None))
    ax.set_title(label(known.group_names[known.groups[rows[0]]], 80))
    return picture(ax, "The score against its limit")


def _described(watched: Watched, rows: np.ndarray) -> list[str]:
    shares = pd.Series(watched.blamed[rows, 0]).value_counts(normalize=True).head(3)
    pairs = zip(shares.index, shares, strict=True)
    blamed = ", ".join(f"{watched.names[j]} ({share:.0%})" for j, share in pairs)
    return [watched.when(rows[0]), blamed, f"{len(rows):,}", f"{watched.scores[rows].max():,.1f}"]
