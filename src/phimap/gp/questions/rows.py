"""The question of more rows like the training rows."""

from dataclasses import dataclass

import numpy as np

from phimap.compute.neighbours import split_rows
from phimap.gp.questions.base import Question
from phimap.gp.rows import Rows

_NEAR_SHARE = 0.7


@dataclass(frozen=True)
class NewRows(Question):
    """Each method is described in `phimap.gp.questions.base`."""

    has_labels: bool = False

    def units(self, rows: Rows, firsts: np.ndarray) -> np.ndarray:
        """A row goes with its near copies, and a label with all the others at the same columns.

        Equal labels are merged into one row. If only that were held out, every label left at its
        place would differ from it, and would seem to mislead.
        """
        if not self.has_labels:
            return firsts
        return np.cumsum(np.r_[0, (rows.X[1:] != rows.X[:-1]).any(axis=1)])[firsts]

    def blocks(
        self, rows: Rows, z: np.ndarray, count: int, size: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """The rows from elsewhere are random ones."""
        return near_and_far(z, rng.permutation(len(z)), count, size, rng)


def near_and_far(
    z: np.ndarray, order: np.ndarray, count: int, size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Give blocks of rows that lie together, each filled up with the next rows of `order`.

    Near rows show the short scales and the noise, and the others show the long scales. The near
    ones are the cells of a split, taken evenly, so that every region counts as its rows do.
    """
    if len(z) <= size:
        return [np.arange(len(z))] * count
    cells, blocks, start = split_rows(z, int(_NEAR_SHARE * size)), [], 0
    places = (np.arange(count) + rng.random()) * len(cells) / count
    is_near = np.zeros(len(z), bool)
    for near in (cells[place] for place in rng.permutation(places.astype(int))):
        is_near[near] = True
        others = order.take(np.arange(start, start + size), mode="wrap")
        far = others[~is_near[others]][: size - len(near)]
        blocks.append(np.concatenate([near, far]))
        is_near[near], start = False, start + len(far)
    return blocks
