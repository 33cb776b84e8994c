"""The Gaussian of rows with gaps, by expectation maximisation (Dempster, Laird and Rubin, 1977)."""

from collections.abc import Iterator

import numpy as np

_ROUNDS, _MOST_VALUES, _VALUES_AT_ONCE = 30, 2**17, 2**20


def by_count(counts: np.ndarray, values_a_row: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each count with the numbers of its rows, in blocks that can be solved as one stack."""
    size = max(_VALUES_AT_ONCE // values_a_row, 1)
    for count in np.unique(counts).tolist():
        rows = np.flatnonzero(counts == count)
        yield from ((count, rows[start : start + size]) for start in range(0, len(rows), size))


def gaussian_of(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the mean and covariance of standardised rows, and some of them with expected gaps."""
    Z = Z[:: -(-len(Z) // max(_MOST_VALUES // Z.shape[1], 10 * Z.shape[1]))]
    (n, d), gaps = Z.shape, np.isnan(Z)
    whole, filled = ~gaps.any(axis=1), np.nan_to_num(Z)
    # With few complete rows the likelihood is unbounded, so a prior keeps the covariance regular.
    is_enough = whole.sum() > 2 * d
    prior, first = np.diag(gaps.mean(axis=0) * (not is_enough)), filled[whole | ~is_enough]
    mean, covariance = first.mean(axis=0), np.cov(first.T, ddof=0).reshape(d, d) + prior / n
    for _ in range(_ROUNDS * gaps.any()):
        precision, unknown = np.linalg.inv(covariance + 1e-9 * np.eye(d)), prior.copy()
        pulls = np.where(gaps, 0, Z - mean) @ precision
        for count, rows in by_count(gaps.sum(axis=1), d * d):
            at = np.nonzero(gaps[rows])[1].reshape(len(rows), count)
            spread = np.linalg.inv(precision[at[:, :, None], at[:, None]])
            own = rows[:, None], at
            filled[own] = mean[at] - (spread @ pulls[own][..., None])[..., 0]
            np.add.at(unknown, (at[:, :, None], at[:, None]), spread)
        mean = filled.mean(axis=0)
        covariance = ((filled - mean).T @ (filled - mean) + unknown) / n
    return mean, covariance, filled
