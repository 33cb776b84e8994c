"""Everything that a model file may hold. The names of the kinds and their parts are the format.

A class or an attribute may be renamed or moved freely, with its schema following it. A change to
a stored name or to its meaning needs a migration.
"""

from typing import Any

from phimap.storage.schemas import features, foreign, gp, mcrbm, tables
from phimap.storage.tree import Record

SCHEMAS = foreign.SCHEMAS | features.SCHEMAS | gp.SCHEMAS | mcrbm.SCHEMAS | tables.SCHEMAS
_KINDS = {schema.cls: kind for kind, schema in SCHEMAS.items()}


def as_record(value: Any) -> Record | None:
    """Take an object apart, if its class has a schema."""
    kind = _KINDS.get(type(value))
    return None if kind is None else Record(kind, SCHEMAS[kind].parts(value))
