"""Samples of columns that hold whole numbers, such as 0 and 1."""

import numpy as np
import pandas as pd

LEAST_DRAWS = 1000  # for a draw's rank to say where it lies in the model's distribution


def conformed(drawn: pd.DataFrame, seen: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Give each draw of such a column the real value of the same rank.

    Rounding would lose the rare ones. This keeps the column's own frequencies, and the model's
    account of how it goes with the others.
    """
    drawn = drawn.copy()
    for name in drawn.select_dtypes("number"):
        real, made = seen[name].dropna().to_numpy(), drawn[name].dropna()
        if len(real) and not (real % 1).any() and abs(real).max() < 2**53:
            shares = np.sort(rng.random(len(made)))[made.to_numpy().argsort().argsort()]
            values = np.quantile(real, shares, method="inverted_cdf")
            drawn[name] = pd.Series(values, made.index, "Int64")
    return drawn
