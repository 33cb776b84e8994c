"""The question of new groups, and of more rows of known ones."""

import numpy as np

from phimap.gp.groups import together
from phimap.gp.questions.base import Question
from phimap.gp.questions.rows import near_and_far
from phimap.gp.rows import Rows

# At most this many rows of a group go into one block. More would leave it too few groups to
# compare.
_ROWS_OF_A_GROUP = 32


class NewGroups(Question):
    """Each method is described in `phimap.gp.questions.base`."""

    def units(self, rows: Rows, firsts: np.ndarray) -> np.ndarray:
        """A row goes with its group."""
        return np.asarray(rows.group)[firsts]

    def blocks(
        self, rows: Rows, z: np.ndarray, count: int, size: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Both the near rows and the others come in whole groups, or in runs of a large group."""
        centres = together(z, np.asarray(rows.group), _ROWS_OF_A_GROUP)
        runs = np.unique(centres[:, 0], return_inverse=True)[1]
        order = np.argsort(rng.permutation(runs.max() + 1)[runs], stable=True)
        return near_and_far(centres, order, count, size, rng)
