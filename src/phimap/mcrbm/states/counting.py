"""Tables of counts, and what they say."""

import numpy as np
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score


def tally(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Count each pair of numbers."""
    pairs = np.ravel_multi_index((rows, columns), shape)
    return np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)


def information(table: np.ndarray) -> tuple[float, float]:
    """Give the mutual information of row and column: in nats, and over the column's entropy."""
    nats, most = mutual_info_score(None, None, contingency=table), entropy(table.sum(axis=0))
    return float(nats), float(nats / most) if most else 1.0
