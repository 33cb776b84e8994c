"""The chain from each version of the format to the next.

A migration is a function from one record to another. It knows stored names only, and imports none
of the classes, so it stays right whatever becomes of them.
"""

from collections.abc import Callable, Mapping
from typing import Any

from phimap.storage.migrations import features, gp, mcrbm, tables
from phimap.storage.tree import Record, map_records

Step = Mapping[str, Callable[[Record], Record]]

# For each version, what becomes of its kinds in the next. The others stay as they are.
_STEPS: dict[int, Step] = {
    1: features.FROM_1 | gp.FROM_1 | mcrbm.FROM_1 | tables.FROM_1,
    2: gp.FROM_2 | mcrbm.FROM_2 | tables.FROM_2,
    3: gp.FROM_3 | mcrbm.FROM_3 | tables.FROM_3,
}


def migrate(value: Any, version: int) -> Any:
    """Bring what a file of some version holds up to date."""
    for old in range(version, len(_STEPS) + 1):
        value = _apply(_STEPS[old], value)
    return value


def _apply(step: Step, value: Any) -> Any:
    """Migrate the records within a value, each after its own parts."""

    def one(old: Record) -> Record:
        new = Record(old.kind, _apply(step, old.parts))
        return step[old.kind](new) if old.kind in step else new

    return map_records(one, value)
