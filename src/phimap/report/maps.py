"""Maps of a regression over its place, or over its only two columns."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from phimap.gp.columns import Parsed
from phimap.gp.places import Area
from phimap.gp.reporting import answers, examples_of
from phimap.report import drawing
from phimap.report.drawing import label, picture
from phimap.report.page import Section
from phimap.tables.encoder import encoding_of
from phimap.workflows.supervised.model import TableModel
from phimap.workflows.supervised.summary import summary_of

_PIXELS = 80  # a side
# The map is blank past this multiple of the distance within which most sites have another.
_REACH = 2.0


def of_table(model: TableModel) -> list[Section]:
    """Draw the mean, the deviation, and the held-out errors at the sites."""
    encoding = encoding_of(model.encoder)
    examples = examples_of(model.gp)
    held = summary_of(model).held_out
    if (area := examples.columns.area or _of_two_columns(model)) is None or not (
        area.high > area.low
    ).all():
        return []
    axes, (width, height) = [area.across, area.up], area.high - area.low
    aspect = (
        1 / np.cos(np.radians(np.clip(area.low[1] + height / 2, -80, 80)))
        if area.are_degrees
        else 1.0
    )
    if examples.columns.area is None and not 1 / 3 < width / height < 3:
        aspect = width / height  # The two columns have units of their own.
    x, y = np.linspace(area.low, area.high, _PIXELS).T
    values = np.tile(encoding.typical, (_PIXELS**2, 1))
    values[:, axes] = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    known = examples.values if held is None else np.vstack([examples.values, held.values])
    sites = np.unique(area.wrapped(known)[:, axes], axis=0)
    tree = KDTree((sites := sites[~np.isnan(sites).any(axis=1)]) * [1, aspect])
    reach = _REACH * np.quantile(tree.query(tree.data, 2)[0][:, 1], 0.95)
    is_near = tree.query(values[:, axes] * [1, aspect])[0] < max(reach, 2 * width / _PIXELS)
    said = answers(
        model.gp, Parsed(values[is_near]), {} if model.exposure is None else {"exposure": 1}
    )

    def framed(ax: Any, drawn: Any, meaning: str) -> Any:
        ax.figure.colorbar(drawn, shrink=0.8).outline.set_visible(False)
        across, up = (label(encoding.names[j]) for j in axes)
        ax.set(xlabel=across, ylabel=up, aspect=aspect, title=f"{meaning} of {label(model.target)}")
        ax.locator_params(nbins=4)
        return picture(ax, f"A map of the {meaning}")

    size, pictures = (np.clip(0.9 + 3.4 * aspect * height / width, 2.3, 5), 4.6), []
    for key, meaning, colours in ("predicted", "mean", "viridis"), ("std", "deviation", "magma"):
        ax, field = drawing.small(*size), np.full(_PIXELS**2, np.nan)
        field[is_near], (low, high) = said[key], np.quantile(said[key], [0.005, 0.995])
        mesh = ax.pcolormesh(
            x, y, field.reshape(_PIXELS, -1), cmap=colours, vmin=low, vmax=high, rasterized=True
        )
        if key == "std":
            ax.scatter(*sites.T, 1.5, "white", alpha=0.6, lw=0, rasterized=True)
        pictures.append(framed(ax, mesh, meaning))
    reading = (
        "What the model predicts at each place, and the standard deviation of a new measurement "
        "there. White dots are sites, and what lies far from all of them is left blank."
    )
    if held is not None and len(held.y):
        ax, errors = drawing.small(*size), held.said["predicted"] - held.y
        limit, places = np.quantile(np.abs(errors), 0.95), area.wrapped(held.values)[:, axes]
        own = pd.Series(errors).groupby(list(places.T)).mean().reset_index().to_numpy().T
        style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "lw": 0.2, "ec": drawing.GREY}
        dots = ax.scatter(
            *own[:2], np.clip(4000 / own.shape[1], 4, 30), own[2], rasterized=True, **style
        )
        pictures.append(framed(ax, dots, "held-out error"))
        reading += " The last map has the held-out sites' mean errors: red was predicted too high."
    others = " The other columns are at their medians, or their commonest categories."
    return [Section("Maps", reading + others * (len(encoding.columns) > 2), pictures)]


def _of_two_columns(model: TableModel) -> Area | None:
    encoding = encoding_of(model.encoder)
    if [getattr(column, "kind", "") for column in encoding.columns] != ["number"] * 2:
        return None
    across, up = (encoding.names.index(name) for name in encoding.summary if name in encoding.names)
    low, high = examples_of(model.gp).ranges[:, [across, up]]
    return Area(across, up, False, low, high)
