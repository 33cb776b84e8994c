"""Everything that a model file may hold. The names of the kinds and their parts are the format.

A class or an attribute may be renamed or moved freely, with its schema following it. A change to
a stored name or to its meaning needs a migration.
"""

from functools import cache
from typing import Any

from phimap.storage import earlier
from phimap.storage.schema import Schema
from phimap.storage.schemas import features, foreign, gp, tables
from phimap.storage.tree import Record

_OF_GPS = foreign.SCHEMAS | features.SCHEMAS | gp.SCHEMAS | tables.SCHEMAS
_KINDS_OF_GPS = {schema.cls: kind for kind, schema in _OF_GPS.items()}


@cache
def _of_mcrbms() -> dict[str, Schema]:
    """Import the mcRBM only for a model that has one."""
    from phimap.storage.schemas import mcrbm

    return mcrbm.SCHEMAS


def schema_of(kind: str) -> Schema:
    """Give the schema of a kind of record."""
    if kind in earlier.SCHEMAS:
        return earlier.SCHEMAS[kind]
    return _OF_GPS[kind] if kind in _OF_GPS else _of_mcrbms()[kind]


def as_record(value: Any) -> Record | None:
    """Take an object apart, if its class has a schema."""
    cls = type(value)
    kind = _KINDS_OF_GPS.get(cls)
    if kind is None and cls.__module__.startswith("phimap."):
        kind = next((kind for kind, schema in _of_mcrbms().items() if schema.cls is cls), None)
    return None if kind is None else Record(kind, schema_of(kind).parts(value))
