"""The question of new places."""

from dataclasses import dataclass

import numpy as np

from phimap.gp.places import Coordinates
from phimap.gp.questions.base import Question
from phimap.gp.questions.rows import near_and_far
from phimap.gp.rows import Rows, hash_rows


@dataclass(frozen=True)
class NewPlaces(Question):
    """Each method is described in `phimap.gp.questions.base`."""

    columns: Coordinates

    def units(self, rows: Rows, firsts: np.ndarray) -> np.ndarray:
        """A row goes with its group, or else with its site."""
        if rows.group is not None:
            return rows.group[firsts]
        across, up = rows.X[:, self.columns.across], rows.X[:, self.columns.up]
        sites = hash_rows([(across % 360).round(9) if self.columns.are_degrees else across, up])
        return np.unique(sites, return_inverse=True)[1][firsts]

    def blocks(
        self, rows: Rows, z: np.ndarray, count: int, size: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """They are those of any table. Blocks around holes of all sizes filled holes no better."""
        return near_and_far(z, rng.permutation(len(z)), count, size, rng)
