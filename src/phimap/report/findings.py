"""The sections of a GP's report on what it has learned, and on where it fails."""

import numpy as np
from sklearn.base import is_classifier

from phimap.gp.reporting import likelihood_of
from phimap.report.drawing import label
from phimap.report.page import Section, Table
from phimap.tables.columns import Quantity
from phimap.tables.encoder import encoding_of
from phimap.tables.names import number
from phimap.workflows.supervised.inspection import Inspection
from phimap.workflows.supervised.model import TableModel
from phimap.workflows.supervised.summary import summary_of

_MOST_PAIRS, _MOST_ROWS, _MOST_SCALES, _MOST_SHARES = 8, 10, 20, 2
_UNITS = {"number": "", "date": " days", "time of day": " hours"}
_FLAT = 10  # ranges of a column: at a longer scale the kernel does not bend within one


def interactions(inspection: Inspection, main: list[int]) -> list[Section]:
    """Rank the pairs among the main columns."""
    if len(main) < 2:
        return []
    strengths, columns = inspection.interactions(main), inspection.columns
    pairs = sorted(strengths, key=lambda pair: -strengths[pair])[:_MOST_PAIRS]
    rows = [[columns[j].name, columns[k].name, f"{strengths[j, k]:.0%}"] for j, k in pairs]
    if is_classifier(inspection.gp):
        scale = "log odds"
    else:
        scale = "logarithms" if likelihood_of(inspection.gp).is_logarithmic else "predictions"
    reading = (
        "Two columns interact if what one does depends on the other. The share is the part of a "
        f"pair's effect that is not the sum of its two, over the spread of the {scale}. "
        "Below about 10%, each column's own figure tells the story."
    )
    return [
        Section("Which pairs interact", reading, table=Table(["column", "with", "share"], rows, 2))
    ]


def worst_rows(inspection: Inspection, main: list[int]) -> Section:
    """List the held-out rows with the largest errors."""
    held, said = inspection.held, inspection.held.said
    if is_classifier(inspection.gp):
        classes, each = inspection.gp.classes_, said["probabilities"]
        p = each[np.arange(len(each)), held.y]
        worst, headings = np.argsort(p, kind="stable")[:_MOST_ROWS], ["its probability"]
        cells = [
            [*map(label, classes[[held.y[i], each[i].argmax()]]), f"{p[i]:.1%}"] for i in worst
        ]
        reading = "These held-out rows had the least probability for their own class."
    else:
        errors, sides = said["predicted"] - held.y, held.about.get("censored", 0 * held.y)
        errors = np.abs(errors) * (sides * errors <= 0)  # past its limit, a prediction may be right
        worst, headings = np.argsort(-errors, kind="stable")[:_MOST_ROWS], ["low", "high"]
        shown = np.column_stack([held.y, said["predicted"], said["low"], said["high"]])
        cells = [list(map(number, shown[i])) for i in worst]
        for own, i in zip(cells, worst, strict=True):
            own[0] = ("", ">", "<")[int(sides[i])] + own[0]
        share = np.sum(errors[worst] ** 2) / max(np.sum(errors**2), np.finfo(float).tiny)
        reading = f"These {len(worst)} held-out rows make {share:.0%} of the squared error."
    columns = [(inspection.columns[j], held.values[:, j]) for j in main]
    for own, shares in zip(cells, inspection.shares(worst), strict=True):
        largest = np.argsort(-np.abs(shares), kind="stable")[:_MOST_SHARES]
        names = [label(inspection.columns[j].name, 20) for j in largest]
        signed = [("+" if shares[j] >= 0 else "−") + number(abs(shares[j])) for j in largest]
        own.append(", ".join(map("{} {}".format, names, signed)))
    headings.append("moved most by")
    unit = " in log odds" * is_classifier(inspection.gp)
    reading += f" The last column has the largest Shapley values{unit}, by the model of all rows."
    rows = [
        [
            "" if held.rows is None else label(held.rows[i]),
            *(label(column.show(values[i]), 20) for column, values in columns),
            *own,
        ]
        for i, own in zip(worst, cells, strict=True)
    ]
    return Section(
        "Where it is most wrong",
        f"{reading} Look for mistakes in them, and for a cause that the table lacks.",
        table=Table(["row", *(c.name for c, _ in columns), "actual", "predicted", *headings], rows),
    )


def settings(model: TableModel, order: list[int] | None = None) -> Section:
    """Give the noise, and the length scales of the columns in that order."""
    encoding, support = encoding_of(model.encoder), summary_of(model).support
    scales = model.gp.length_scale_
    spans = np.full(len(scales), np.nan) if support is None else support.high - support.low
    rows = []
    for j in range(len(scales)) if order is None else order:
        if isinstance(column := encoding.columns[j], Quantity):
            scale, span = (number(v) + _UNITS[column.kind] for v in (scales[j], spans[j]))
            is_flat = scales[j] > _FLAT * spans[j] or np.isinf(scales[j])
            rows.append([column.name, "no bend" if is_flat else scale, span * bool(spans[j] > 0)])
    if not rows:
        return Section("Noise", _noise(model) or "No column is a number, with a length scale.")
    return Section(
        "Noise and length scales",
        f"{_noise(model)}A length scale is how far a column must move for the function to bend. "
        "Both are in the table's units.",
        table=Table(["column", "length scale", "range"], rows[:_MOST_SCALES]),
    )


def _noise(model: TableModel) -> str:
    if is_classifier(model.gp):
        return ""
    size = likelihood_of(model.gp).describe_noise(float(model.gp.noise_variance_))
    return f"{size}: that is what the columns do not explain. "
