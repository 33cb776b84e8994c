"""The sections of a GP's report that set its answers beside the held-out rows' targets."""

from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix, roc_auc_score

from phimap.gp.reporting import likelihood_of
from phimap.report import drawing
from phimap.report.drawing import BLUE, GREY, ORANGE, label, picture
from phimap.report.page import Section
from phimap.tables.names import number, quoted
from phimap.workflows.supervised.inspection import Inspection
from phimap.workflows.supervised.scores import inside

_LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
_MOST_CLASSES = 20


def of_numbers(inspection: Inspection) -> list[Section]:
    """Give predicted against actual, the intervals' coverage, and error against novelty."""
    name, said, cases = label(inspection.target), inspection.held.said, inspection.held
    y, mean, sides = cases.y, said["predicted"], cases.about.get("censored", 0 * cases.y)
    outside = ((y < said["low"]) & (sides <= 0)) | ((y > said["high"]) & (sides >= 0))
    cloud, strip = drawing.small(3.4, 4.4), drawing.small(3.4, 4.4)
    cloud.axline((mean[0], mean[0]), slope=1, c=GREY, lw=0.8)
    _dots(cloud, mean, y, outside, sides)
    cloud.set(xlabel=f"predicted {name}", ylabel="actual")
    cloud.locator_params("x", nbins=5)
    some = np.argsort(mean)[np.unique(np.linspace(0, len(y) - 1, 60).astype(int))]
    strip.vlines(range(len(some)), said["low"][some], said["high"][some], BLUE, alpha=0.3, lw=3)
    _dots(strip, np.arange(len(some)), y[some], outside[some], sides[some])
    strip.set(xlabel=f"{len(some)} rows, by their prediction", ylabel=name, xticks=[])

    shares = [inside(said, sides, level).mean() for level in _LEVELS]
    promised = _against_promise(_LEVELS, shares, len(y), "the interval's level", "rows inside it")
    errors, novelty = _by_novelty(said["novelty"], "RMSE")
    errors.plot(
        novelty, _binned(said["novelty"], (y - mean) ** 2) ** 0.5, "o-", c=BLUE, label="actual"
    )
    errors.plot(
        novelty, _binned(said["novelty"], said["std"] ** 2) ** 0.5, c=ORANGE, label="expected"
    )
    errors.legend()
    errors.set_ylim(bottom=0)
    sections = [
        Section(
            "Predicted against actual",
            "Each dot is a row, and a perfect model would put them all on the line. The bars are "
            "95% intervals. Orange rows fall outside theirs, as one in twenty should."
            + " A triangle is a limit, and points to where the true value lies."
            * bool(sides.any()),
            [picture(cloud, "Actual against predicted"), picture(strip, "Rows with intervals")],
        ),
        Section(
            "Do the intervals hold?",
            "Dots on the line mean that each interval holds as many rows as it promises; below it "
            "the intervals are too narrow. The grey band is what chance allows with so many rows."
            + " Counts are whole, so their intervals hold more than they promise, the short ones "
            "most of all." * likelihood_of(inspection.gp).domain.is_whole,
            [picture(promised, "Coverage against the intervals' level")],
        ),
        Section(
            "Error against novelty",
            f"{_on_novelty(said['novelty'])} Where the curves agree, the model knows its error.",
            [picture(errors, "Actual and expected error by novelty")],
        ),
    ]
    return sections[:2] if sides.any() else sections  # a censored row has no error to draw


def of_classes(inspection: Inspection) -> list[Section]:
    """Give predicted against actual, the probabilities' truth, and error against novelty."""
    truth, classes = inspection.held.y, inspection.gp.classes_
    p, novelty = inspection.held.said["probabilities"], inspection.held.said["novelty"]
    guess, sure = p.argmax(axis=1), p.max(axis=1)
    counts = confusion_matrix(truth, guess, labels=np.arange(len(classes)))
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CLASSES])
    shares, table = drawing.row_shares(counts)[shown][:, shown], drawing.small(3.8, 4.6)
    drawing.heat_map(table, shares, classes[shown], classes[shown], cmap="Blues", vmin=0, vmax=1)
    drawing.write_shares(table, shares)
    table.set(xlabel="predicted", ylabel="actual")

    stated, right = _binned(sure, sure), _binned(sure, truth == guess)
    promised = _against_promise(stated, right, len(truth) / len(stated), "probability", "right")
    errors, at = _by_novelty(novelty, "% wrong")
    errors.plot(at, 100 * _binned(novelty, truth != guess), "o-", c=BLUE, label="actual")
    errors.plot(at, 100 * _binned(novelty, 1 - sure), c=ORANGE, label="expected")
    errors.legend()
    return [
        Section(
            "Predicted against actual",
            "Each line splits the rows of one class by their predicted class, in percent. A "
            "perfect model fills the diagonal."
            + f" These are the {len(shown)} commonest classes."
            * (len(shown) < len(classes)),
            [picture(table, "Actual against predicted classes")],
        ),
        *_finding_the_rarer(classes, truth, p),
        Section(
            "Do the probabilities hold?",
            "Rows are grouped by the probability of their predicted class. Dots on the line are "
            "right as often as they claim. The grey band is what chance allows with so many rows.",
            [picture(promised, "The share of right answers against their probability")],
        ),
        Section(
            "Error against novelty",
            f"{_on_novelty(novelty)} Where the curves agree, the model knows how often it errs.",
            [picture(errors, "Actual and expected error by novelty")],
        ),
    ]


def _finding_the_rarer(classes: np.ndarray, truth: np.ndarray, p: np.ndarray) -> list[Section]:
    """Show how well two classes are ranked, of which accuracy says little if one is rare."""
    if len(classes) != 2 or not np.ptp(truth):
        return []
    rarer = int(truth.mean() <= 0.5)
    hits = truth[np.argsort(-p[:, rarer], kind="stable")] == rarer
    looked, found = np.linspace(0, 1, len(hits) + 1), np.r_[0, np.cumsum(hits)] / hits.sum()
    ax, name = drawing.small(3.0, 4.4), label(classes[rarer], 14)
    ax.plot([0, 1], [0, 1], c=GREY, lw=0.8)
    ax.plot(looked, found, c=BLUE)
    _in_percent(ax, "rows looked at, the likeliest first", f"of all {name} found")
    reading = (
        f"{hits.mean():.0%} of the rows are {quoted(classes[rarer])}. The tenth with the "
        f"highest probability holds {np.interp(0.1, looked, found):.0%} of those; the grey line is "
        f"chance. The area under the ROC curve is {roc_auc_score(truth, p[:, 1]):.2f}."
    )
    return [Section("Finding the rarer class", reading, [picture(ax, "Found against looked at")])]


def _on_novelty(novelty: np.ndarray) -> str:
    return (
        "Novelty is 0 for a row among many training rows, and 1 far from all of them. Rows are "
        f"grouped by it. 99% of these lie below {number(np.quantile(novelty, 0.99))}, so this page "
        "says little of a new row above that."
    )


def _dots(ax: Any, x: np.ndarray, y: np.ndarray, outside: np.ndarray, sides: np.ndarray) -> None:
    size = 6 if len(x) > 300 else 14
    style = {"alpha": 0.6, "lw": 0, "rasterized": len(x) > 300}
    for side in np.unique(sides).astype(int):
        for rows, colour in (~outside, BLUE), (outside, ORANGE):
            rows = rows & (sides == side)
            ax.scatter(
                x[rows], y[rows], size * (1 + abs(side)), colour, marker="o^v"[side], **style
            )


def _binned(by: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give the means of the values in bins of equally many rows."""
    bins = np.array_split(np.argsort(by), min(np.clip(len(by) // 30, 2, 10), len(by)))
    return np.array([values[rows].mean() for rows in bins])


def _against_promise(promised: np.ndarray, kept: Any, n_rows: float, x: str, y: str) -> Any:
    ax, line = drawing.small(3.0, 4.4), np.linspace(0, 1, 101)
    chance = 2 * np.sqrt(line * (1 - line) / n_rows)
    ax.fill_between(line, line - chance, line + chance, color=GREY, alpha=0.2, lw=0)
    ax.plot(line, line, c=GREY, lw=0.8)
    ax.plot(promised, kept, "o", c=BLUE, ms=5, clip_on=False)
    _in_percent(ax, x, y)
    return ax


def _in_percent(ax: Any, x: str, y: str) -> None:
    ax.set(xlabel=x, ylabel=y, xlim=(0, 1), ylim=(0, 1))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter("{x:.0%}")


def _by_novelty(novelty: np.ndarray, measure: str) -> tuple[Any, np.ndarray]:
    ax = drawing.small(3.0, 4.4)
    ax.set(xlabel="novelty", ylabel=measure)
    ax.locator_params("x", nbins=5)
    return ax, _binned(novelty, novelty)
