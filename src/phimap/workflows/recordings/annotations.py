"""Each row's group, time and label, collected as a table is read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from phimap.tables.names import quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import labels
from phimap.tables.roles import Roles, groups_of, times_of

_MOST_LABELS = 50


@dataclass(frozen=True)
class Annotations:
    """What is known of each row besides its values. Groups and labels are numbered."""

    groups: np.ndarray
    group_names: list[str]
    time: np.ndarray | None = None
    labels: np.ndarray | None = None
    label_names: tuple[str, ...] = ()


class Annotator:
    """Collects annotations, chunk by chunk. No group reaches across files."""

    def __init__(self, roles: Roles, notation: Notation, n_files: int = 1) -> None:
        self._roles, self._notation, self._n_files = roles, notation, n_files
        self._names: dict[str, dict[str, int]] = {"groups": {}, "labels": {}}
        self._parts: dict[str, list[np.ndarray]] = {"groups": [], "labels": [], "time": []}

    def add(self, file: str, chunk: pd.DataFrame) -> None:
        """Take note of a file's next rows."""
        roles, notation = self._roles, self._notation
        groups = np.full(len(chunk), file, object)
        if roles.group is not None:
            own = groups_of(chunk[roles.group], notation)
            groups = own if self._n_files == 1 else groups + ": " + own
        self._number("groups", groups)
        if roles.time is not None:
            self._parts["time"].append(times_of(chunk[roles.time], notation))
        if roles.labels is not None:
            self._number("labels", labels(chunk[roles.labels], notation).fillna("(none)"))
            if len(self._names["labels"]) > _MOST_LABELS:
                raise ValueError(
                    f"{quoted(roles.labels)} has over {_MOST_LABELS} values, which is the limit "
                    "for --labels. Name a column of stages or classes."
                )

    def _number(self, kind: str, text: Any) -> None:
        codes, distinct = pd.factorize(text)
        known = self._names[kind]
        numbers = [known.setdefault(name, len(known)) for name in distinct]
        self._parts[kind].append(np.array(numbers, np.int32)[codes])

    def finished(self) -> Annotations:
        """Give those of all the rows, and let go of the chunks'."""
        joined = {kind: np.concatenate(own) for kind, own in self._parts.items() if own}
        self._parts.clear()
        known = Annotations(joined["groups"], list(self._names["groups"]), joined.get("time"))
        if "labels" not in joined:
            return known
        names, places = np.unique(list(self._names["labels"]), return_inverse=True)
        numbers = places.astype(np.int8)[joined["labels"]]
        return replace(known, labels=numbers, label_names=tuple(names.tolist()))
