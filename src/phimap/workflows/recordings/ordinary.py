"""Samples of columns that hold 0 and 1, whole numbers, or nothing below zero."""

import numpy as np
import pandas as pd

LEAST_DRAWS = 1000  # for a draw's rank to say where it lies in the model's distribution


def conformed(drawn: pd.DataFrame, seen: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Where draws of a column are not of its kind, give each the real value of the same rank.

    Rounding and clipping would lose rare ones and pile values up at zero. This keeps the column's
    own frequencies, and the model's account of how it goes with the others.
    """
    drawn = drawn.copy()
    for name in drawn.select_dtypes("number"):
        real, made = seen[name].dropna().to_numpy(), drawn[name].dropna()
        if not len(real):
            continue
        is_whole = not (real % 1).any() and abs(real).max() < 2**53
        if is_whole or real.min() >= 0 > made.min():
            shares = np.sort(rng.random(len(made)))[made.to_numpy().argsort().argsort()]
            values = np.quantile(real, shares, method="inverted_cdf" if is_whole else "linear")
            drawn[name] = pd.Series(values, made.index, "Int64" if is_whole else float)
    return drawn
