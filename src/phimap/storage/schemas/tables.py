"""The encoder of tables, and the models of ``phimap fit``."""

from phimap.storage.schema import estimator, record
from phimap.tables.columns import Category, Quantity
from phimap.tables.encoder import TableEncoder
from phimap.tables.options import Notation
from phimap.workflows.supervised.model import HeldOut, TableModel
from phimap.workflows.supervised.scores import Scores

SCHEMAS = {
    "TableEncoder": estimator(
        TableEncoder, columns="_columns", notation="_notation", summary="summary_"
    ),
    "notation": record(Notation, "missing", "decimal", "day_first"),
    "quantity": record(Quantity, "name", "kind", "median", "n_gaps", "cycles"),
    "category": record(Category, "name", "levels", "counts", "n_gaps", "means"),
    "scores": record(Scores, "n_rows", "measures"),
    "held_out": record(HeldOut, "values", "y", "weights", "mark", "scores", "group"),
    "table_model": record(
        TableModel,
        *("target", "encoder", "rbm", "gp"),
        attributes={
            "source": "_source",
            "n_rows": "_n_rows",
            "held_out": "_held_out",
            "latest": "_latest",
            "cautions": "_cautions",
        },
    ),
}
