"""What tuning may spend: the rows that each stage looks at, and the columns that it takes on."""

from typing import NamedTuple


class Stage(NamedTuple):
    """A Newton step on b blocks of n rows takes time in proportion to b·n³."""

    most_blocks: int
    least_rows: int  # in a block of a large table
    whole_up_to: int  # so few rows are one block
    steps: int = 0
    tolerance: float = 0.0  # a step must promise so many nats a row
    # The share of a block's rows that lie together and show the short scales. The others come
    # from all over the table, and show the long ones.
    near_share: float = 0.7

    def shape(self, n_rows: int) -> tuple[int, int]:
        """Give the number of blocks and their size, which shrinks gradually as the table grows."""
        size = max(self.whole_up_to**2 // n_rows, self.least_rows)
        n_blocks = min(-(-n_rows // size), self.most_blocks)
        return n_blocks, min(size, n_rows // n_blocks)


class Budget(NamedTuple):
    """The stages, and the most columns for work that grows with the square of their number."""

    rough: Stage = Stage(8, 200, 400, steps=4, tolerance=3e-3)
    search: Stage = Stage(24, 256, 600, steps=4, tolerance=1e-3)
    final: Stage = Stage(48, 288, 2000, steps=3, tolerance=1e-3)
    # The judge's far rows stand for queries in a hole, which a form's smoothness must suit too.
    # Later they are left out, since their large errors would only blur the verdicts.
    rough_judge: Stage = Stage(16, 200, 400, near_share=0.9)
    judge: Stage = Stage(24, 256, 600, near_share=1.0)
    columns_with_scales: int = 2000
    columns_with_parts: int = 1000
    columns_tuned_jointly: int = 128
    targets: int = 12  # more would steady the settings little, and each adds to a step's time

    def price_of_parts(self, n_rows: int) -> float:
        """Give what parts must gain, in nats a row. They can double a large fit's time."""
        return min(n_rows / 1e5, 0.2) ** 2


BUDGET = Budget()
