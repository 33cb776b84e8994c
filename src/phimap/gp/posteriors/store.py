"""The training rows that the full correction keeps, with their neighbour indexes."""

from dataclasses import dataclass

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.compute.neighbours import Index, copies_rows
from phimap.gp.posteriors.base import Observed


def bytes_a_row(n_rows: int, width: int, n_targets: int) -> int:
    """Give what a stored row costs: its columns, targets, noise, and its part of the index."""
    n_copies = 2 if copies_rows(n_rows, width) else 1
    return 8 * (n_copies * width + n_targets + 2)


@dataclass(frozen=True)
class RowStore:
    """Rows in a few parts of falling size, so that adding some never copies or indexes them all."""

    parts: tuple[Observed, ...] = ()
    indexes: tuple[Index, ...] = ()

    def __len__(self) -> int:
        return sum(len(part.z) for part in self.parts)

    def plus(self, new: Observed) -> "RowStore":
        """Give these rows followed by others. Parts of about one size become one."""
        n = len(self.parts)
        while n and len(self.parts[n - 1].z) < 3 * len(new.z):
            n, new = n - 1, self.parts[n - 1].join(new)
        return RowStore((*self.parts[:n], new), (*self.indexes[:n], Index(new.z)))

    def first(self, n_rows: int) -> "RowStore":
        """Give the rows that came first."""
        n = int(np.searchsorted(np.cumsum([len(part.z) for part in self.parts]), n_rows, "right"))
        whole = RowStore(self.parts[:n], self.indexes[:n])
        left = n_rows - len(whole)
        return whole.plus(self.parts[n].take(slice(left))) if left else whole

    def whole(self) -> Observed:
        """Give all rows in one piece."""
        return self.parts[0].join(*self.parts[1:]) if len(self.parts) > 1 else self.parts[0]

    def take(self, numbers: Array) -> Observed:
        """Give the rows with these numbers, on the backend that holds the numbers."""
        backend, taken = backend_of(numbers), None
        for part in self.parts:
            places = backend.xp.clip(numbers, 0, len(part.z) - 1)
            own = Observed(*map(backend.constant, part)).take(places)
            if taken is not None:
                masks = numbers[:, None] < 0, numbers[:, None] < 0, numbers < 0
                own = Observed(*map(backend.xp.where, masks, taken, own))
            taken, numbers = own, numbers - len(part.z)
        assert taken is not None
        return taken
