"""The encoder of tables, and the models of ``phimap fit``."""

from phimap.storage.schema import estimator, record
from phimap.tables.columns import Category, Quantity
from phimap.tables.encoder import TableEncoder
from phimap.tables.encoding import Encoding
from phimap.tables.options import Notation
from phimap.workflows.supervised.groups import Calendars
from phimap.workflows.supervised.model import TableModel
from phimap.workflows.supervised.scores import Scores
from phimap.workflows.supervised.series import Series
from phimap.workflows.supervised.summary import BySeries, Example, FitSummary, HeldOut
from phimap.workflows.supervised.support import Support

SCHEMAS = {
    "TableEncoder": estimator(TableEncoder, encoding="_encoding"),
    "encoding": record(Encoding, "columns", "notation", "summary"),
    "notation": record(Notation, "missing", "decimal", "day_first", "weeks"),
    "quantity": record(Quantity, "name", "kind", "median", "n_gaps", "cycles", "words"),
    "category": record(
        Category,
        "name",
        "levels",
        "counts",
        "n_gaps",
        "means",
        "unseen_count",
        "n_coded",
        "is_ordered",
    ),
    "scores": record(Scores, "n_rows", "measures", "linear", "baseline", "origins"),
    "held_out": record(
        HeldOut, "values", "y", "weights", "said", "scores", "group", "about", "rows", "is_forecast"
    ),
    "fit_summary": record(
        FitSummary,
        "source",
        "n_rows",
        "held_out",
        "latest",
        "warnings",
        "support",
        "series",
        "known",
        "calendars",
        "by_series",
        "labels",
    ),
    "calendars": record(Calendars, "labels", "times", "ends", "calendar"),
    "by_series": record(BySeries, "ratios", "largest", "worst", "shared"),
    "example": record(Example, "group", "record", "forecast"),
    "series": record(Series, "column", "forecast", "zone", "by_distance", latest="n", record="pc"),
    "support": record(Support, low="d", high="d"),
    "table_model": record(
        TableModel,
        "target",
        "encoder",
        "gp",
        "exposure",
        "groups",
        "error",
        "event",
        "weight",
        attributes={"summary": "_summary"},
    ),
}
