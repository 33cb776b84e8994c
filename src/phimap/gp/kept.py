"""The training rows that the full correction keeps, with their neighbour indexes."""

from dataclasses import dataclass

import numpy as np

from phimap.compute.neighbours import Index, copies_rows
from phimap.gp.posterior import Observed


def bytes_a_row(n_rows: int, width: int, n_targets: int) -> int:
    """Give what a kept row costs: its columns, targets, noise, and its part of the index."""
    n_copies = 2 if copies_rows(n_rows, width) else 1
    return 8 * (n_copies * width + n_targets + 2)


@dataclass(frozen=True)
class Kept:
    """Rows in a few parts of falling size, so that adding some never copies or indexes them all."""

    parts: tuple[Observed, ...] = ()
    indexes: tuple[Index, ...] = ()

    def __len__(self) -> int:
        return sum(len(part.z) for part in self.parts)

    def plus(self, new: Observed) -> "Kept":
        """Give these rows followed by others. Parts of about one size become one."""
        n = len(self.parts)
        while n and len(self.parts[n - 1].z) < 3 * len(new.z):
            n, new = n - 1, self.parts[n - 1].join(new)
        return Kept((*self.parts[:n], new), (*self.indexes[:n], Index.of(new.z)))

    def first(self, n_rows: int) -> "Kept":
        """Give the rows that came first."""
        n = int(np.searchsorted(np.cumsum([len(part.z) for part in self.parts]), n_rows, "right"))
        whole = Kept(self.parts[:n], self.indexes[:n])
        left = n_rows - len(whole)
        return whole.plus(self.parts[n].take(slice(left))) if left else whole

    def take(self, numbers: np.ndarray) -> Observed:
        """Give the rows with these numbers, which must be in rising order."""
        starts = np.cumsum([0, *(len(part.z) for part in self.parts[:-1])])
        shares = np.split(numbers, np.searchsorted(numbers, starts[1:]))
        taken = [p.take(s - at) for p, s, at in zip(self.parts, shares, starts, strict=True)]
        return taken[0].join(*taken[1:])
