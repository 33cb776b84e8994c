"""What a fit needs of a question."""

from typing import ClassVar, Protocol

import numpy as np

from phimap.gp.rows import Rows


class Question(Protocol):
    """A kind of new row. The model is tuned and calibrated on rows that stand for such ones."""

    block: ClassVar[int] = 384  # rows
    # If these degrees of freedom are finite, the loss is Student's t, of each row's error given the
    # rows before it in its block.
    degrees: ClassVar[float] = np.inf

    def steps(self, n_rows: int) -> int:
        """Give the number of tuning's steps. A larger table gets more."""
        return int(np.clip(n_rows / 80, 60, 160))

    def units(self, rows: Rows, firsts: np.ndarray) -> np.ndarray:
        """Give each row a number that it shares with the rows that are held out with it.

        `firsts` has the number of the first row of which each is a near copy, or its own.
        """

    def blocks(
        self, rows: Rows, z: np.ndarray, count: int, size: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Draw `count` blocks of `size` row numbers. Distance in z tells which rows are near."""
