"""The look that all figures share, and their way into the page."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure

from phimap.report.page import Picture

BLUE, ORANGE, GREY = "#1f6fb2", "#d9822b", "#7b8794"
SERIES = BLUE, ORANGE, "#2f9e6e", "#9b59b6", "#c0392b", GREY

_STYLE = {
    "text.parse_math": False,  # a dollar in a column's name is a dollar
    "svg.fonttype": "none",  # the browser sets the text, so any script is readable
    "svg.hashsalt": "phimap",  # the same model gives the same page
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "date.converter": "concise",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "figure.constrained_layout.use": True,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw in the reports' style, whatever the user's Matplotlib settings are."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def small(height: float = 3.0, width: float = 3.7) -> Any:
    """Give the axes of a figure that shares its line with others."""
    return Figure(figsize=(width, height)).subplots()


def wide(height: float) -> Figure:
    """Give a figure as wide as the page."""
    return Figure(figsize=(9, height))


def picture(drawn: Any, description: str) -> Picture:
    """Turn a figure, or the axes of one, into a picture for the page."""
    figure, buffer = drawn.figure, io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    address = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return Picture(address, description, wide=figure.get_figwidth() > 6)


def label(value: Any, longest: int = 28) -> str:
    """Make a user's name or value fit a figure: short, on one line, and valid in XML."""
    text = "".join(c if c.isprintable() else " " for c in str(value))
    if len(text) > longest:
        text = f"{text[: 2 * longest // 3]}…{text[-(longest // 3) :]}"
    return f" {text}" if text.startswith("_") else text  # a legend skips such a name


def name_ticks(axis: Any, names: Sequence[Any], most: int = 40, **text: Any) -> None:
    """Name the positions 0, 1, ... of an axis, or evenly spaced ones if there are many."""
    shown = range(0, len(names), -(-len(names) // most))
    labels = [label(names[i]) for i in shown]
    longest, inches = max(map(len, labels)), axis.figure.get_figwidth()
    if axis.axis_name == "x" and longest > 4 and longest * len(labels) > 8 * inches:
        text |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(shown, labels, **text)


def heat_map(
    ax: Any, values: np.ndarray, rows: Sequence[Any], columns: Sequence[Any], **colours: Any
) -> Any:
    """Draw a matrix with named rows and columns."""
    image = ax.imshow(values, aspect="auto", interpolation="none", **colours)
    name_ticks(ax.yaxis, rows, fontsize=8)
    name_ticks(ax.xaxis, columns, fontsize=8)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return image


def write_shares(ax: Any, shares: np.ndarray) -> None:
    """Write the percentages into a heat map of shares, where they round to at least 1."""
    for row, column in np.argwhere(shares >= 0.005):
        share = shares[row, column]
        colour = "white" if share > 0.55 else "black"
        ax.text(column, row, f"{100 * share:.0f}", ha="center", va="center", size=7.5, c=colour)


def row_shares(counts: np.ndarray) -> np.ndarray:
    """Divide each row by its sum. An empty row stays empty."""
    return counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
