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
    labels: np.ndarray | None = None  # -1 where nobody scored the row
    label_names: tuple[str, ...] = ()

    def only(self, kept: np.ndarray) -> "Annotations":
        """Give those of the rows that are marked. Each of the others leaves a break."""
        if kept.all():
            return self
        time = self.time
        if time is None:
            time = pd.Series(self.groups).groupby(self.groups).cumcount().to_numpy() + 1
        present, groups = np.unique(self.groups[kept], return_inverse=True)
        own = Annotations(groups, [self.group_names[group] for group in present], time[kept])
        if self.labels is None or (self.labels[kept] < 0).all():
            return own
        seen, numbers = np.unique(np.r_[-1, self.labels[kept]], return_inverse=True)
        return replace(
            own, labels=numbers[1:] - 1, label_names=tuple(self.label_names[j] for j in seen[1:])
        )


class Annotator:
    """Collects annotations, chunk by chunk. No group reaches across files."""

    def __init__(self, roles: Roles, notation: Notation) -> None:
        self._roles, self._notation = roles, notation
        self._names: dict[str, dict[str, int]] = {"groups": {}, "labels": {}}
        self._parts: dict[str, list[np.ndarray]] = {"groups": [], "labels": [], "time": []}

    def add(self, file: str, chunk: pd.DataFrame) -> None:
        """Take note of a file's next rows. The only file may go without a name."""
        roles, notation = self._roles, self._notation
        groups = np.full(len(chunk), file, object)
        if roles.group is not None:
            own = groups_of(chunk[roles.group], notation)
            groups = groups + ": " + own if file else own
        self._number("groups", groups)
        if roles.time is not None:
            self._parts["time"].append(times_of(chunk[roles.time], notation))
        if roles.labels is not None:
            self._number("labels", labels(chunk[roles.labels], notation))
            if len(self._names["labels"]) > _MOST_LABELS:
                raise ValueError(
                    f"{quoted(roles.labels)} has over {_MOST_LABELS} values, which is the limit "
                    "for --labels. Name a column of stages or classes."
                )

    def _number(self, kind: str, text: Any) -> None:
        codes, distinct = pd.factorize(text)
        known = self._names[kind]
        numbers = [known.setdefault(name, len(known)) for name in distinct]
        self._parts[kind].append(np.array([*numbers, -1], np.int32)[codes])

    def finished(self) -> Annotations:
        """Give those of all the rows, and let go of the chunks'."""
        joined = {kind: np.concatenate(own) for kind, own in self._parts.items() if own}
        self._parts.clear()
        known = Annotations(joined["groups"], list(self._names["groups"]), joined.get("time"))
        if not self._names["labels"]:
            return known
        names, places = np.unique(list(self._names["labels"]), return_inverse=True)
        numbers = np.r_[places, -1].astype(np.int8)[joined["labels"]]
        return replace(known, labels=numbers, label_names=tuple(names.tolist()))
