"""A short series that `partial_fit` extends is tuned again whenever its rows have doubled."""

from typing import NamedTuple

import numpy as np

from phimap.gp.rows import Rows

_SETTLED = 1000  # Settings from so many rows are kept for good.


class Growing(NamedTuple):
    """The rows so far, as they were given."""

    rows: Rows
    n_tuned: int

    @classmethod
    def of(cls, rows: Rows) -> "Growing | None":
        """Start from the rows of a fit, unless they are enough."""
        return cls(rows, len(rows)) if len(rows) < _SETTLED else None

    def plus(self, new: Rows) -> "Growing":
        """Add rows. What one side does not say of its rows is taken as 0."""
        names, both = {*self.rows.fields, *new.fields}, (self.rows, new)
        each = {k: [own.fields.get(k, np.zeros(len(own))) for own in both] for k in names}
        return self._replace(rows=Rows(**{k: np.concatenate(own) for k, own in each.items()}))

    @property
    def has_doubled(self) -> bool:
        """Whether it is time to tune again."""
        return len(self.rows) >= 2 * self.n_tuned
