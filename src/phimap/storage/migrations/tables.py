"""Migrations of the encoder and the models of tables."""

from collections.abc import Callable
from functools import partial

from phimap.storage.migrations.common import estimator_from_1, without_underscores
from phimap.storage.tree import Record

FROM_1: dict[str, Callable[[Record], Record]] = {
    "TableEncoder": partial(estimator_from_1, attributes="_columns _notation summary_"),
    "table_model": without_underscores,
}
