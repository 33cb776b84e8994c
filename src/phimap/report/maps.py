"""Maps of a regression over two coordinate columns."""

import re

import numpy as np

from phimap.gp.columns import Parsed
from phimap.gp.reporting import answers, examples_of
from phimap.report import drawing
from phimap.report.drawing import label, picture
from phimap.report.page import Section
from phimap.tables.columns import Column, Quantity
from phimap.tables.encoder import encoding_of
from phimap.workflows.supervised.model import TableModel
from phimap.workflows.supervised.summary import summary_of

_AXES = [  # across, and up
    (r"(.*[ _.])?(longitude|long?|lng)([ _.].*)?", r"(.*[ _.])?(latitude|lat)([ _.].*)?"),
    (r"(.*[ _.])?east(ing)?", r"(.*[ _.])?north(ing)?"),
    (r"x([ _.]?coord.*)?", r"y([ _.]?coord.*)?"),
]
_PIXELS = 80  # a side


def of_table(model: TableModel) -> list[Section]:
    """Draw the mean and the deviation, if two columns are named as coordinates or are alone."""
    encoding, support = encoding_of(model.encoder), summary_of(model).support
    columns = encoding.columns
    axes = _coordinates(columns, list(encoding.summary))
    if support is None or axes is None or not (support.high > support.low)[axes].all():
        return []
    x, y = (np.linspace(support.low[j], support.high[j], _PIXELS) for j in axes)
    values = np.tile(encoding.typical, (_PIXELS**2, 1))
    values[:, axes] = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    said = answers(model.gp, Parsed(values), {} if model.exposure is None else {"exposure": 1})
    across, up = (columns[j].name for j in axes)
    aspect = np.ptp(x) / np.ptp(y)  # which makes it square
    if re.fullmatch(_AXES[0][1], up.lower()) and np.abs(y).max() <= 90:
        aspect = 1 / np.cos(np.radians(y.mean()))
    elif 1 / 3 < aspect < 3:
        aspect = 1
    pictures = []
    for key, meaning, colours in ("predicted", "mean", "viridis"), ("std", "deviation", "magma"):
        ax, field = drawing.small(3.9, 4.6), said[key].reshape(_PIXELS, _PIXELS)
        low, high = np.quantile(field, [0.005, 0.995])
        mesh = ax.pcolormesh(x, y, field, cmap=colours, vmin=low, vmax=high, rasterized=True)
        ax.figure.colorbar(mesh, shrink=0.8).outline.set_visible(False)
        if key == "std":
            ax.scatter(
                *examples_of(model.gp).values[:, axes].T,
                1.5,
                "white",
                alpha=0.6,
                lw=0,
                rasterized=True,
            )
        ax.set(xlabel=label(across), ylabel=label(up), aspect=aspect)
        ax.set_title(f"{meaning} of {label(model.target)}")
        ax.locator_params(nbins=5)
        pictures.append(picture(ax, f"A map of the {meaning}"))
    others = " The other columns are at their medians, or their commonest categories."
    reading = (
        "What the model of all the rows predicts at each place, and the standard deviation of a "
        "new measurement there. The dots are some of the training rows."
    )
    return [Section("Maps", reading + others * (len(columns) > 2), pictures)]


def _coordinates(columns: list[Column], table_order: list[str]) -> list[int] | None:
    numeric = {
        c.name: j for j, c in enumerate(columns) if isinstance(c, Quantity) and c.kind == "number"
    }
    for patterns in _AXES:
        found = [[j for n, j in numeric.items() if re.fullmatch(p, n.lower())] for p in patterns]
        if all(found):
            return [places[0] for places in found]
    if len(columns) == len(numeric) == 2:
        return [numeric[name] for name in table_order if name in numeric]
    return None
