"""Sums and means of a regression's targets, with intervals from joint draws."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.constants import golden

from phimap.gp.columns import Parsed
from phimap.gp.groups import Members
from phimap.tables.given import beside
from phimap.tables.names import find_columns
from phimap.tables.options import Notation, as_tuple
from phimap.workflows.supervised.asking import Wanted, present, read_and_warn
from phimap.workflows.supervised.summary import Fitted, summary_of

MAX_TOTAL, DRAWS = 5000, 4000
# A map's joint covariance takes at most this many rows, and fewer past the exact path, where each
# row brings its neighbours.
_MOST_OF_A_MAP, _MOST_OF_A_LARGE_MAP = 4000, 500


def total_of(
    model: Any,
    rows: pd.DataFrame,
    given: Notation,
    wanted: Wanted,
    by: Any = None,
    mean: bool = False,
) -> pd.DataFrame:
    """Give a row for the sum or the mean of the targets that share some columns, or a group."""
    if not isinstance(model, Fitted) or not hasattr(model.gp, "sample_y"):
        raise ValueError("--total and --mean are for a regression from phimap fit. Leave them out.")
    if wanted.explain:
        raise ValueError("--explain is for single rows, and not for their sums. Leave one out.")
    if not len(rows):
        raise ValueError("There are no rows to add up. Give at least one.")
    (X, about), groups = read_and_warn(model, rows, given), present(model, model.groups, rows)
    found = summary_of(model).by_series
    keys = rows[groups if by is None else list(dict.fromkeys(find_columns(as_tuple(by), rows)))]
    totals, series = numbered(keys), rows[groups] if found and groups else None

    def draw(own: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        theirs = {name: each[own] for name, each in about.items()}
        return model.gp.sample_y(Parsed(X.values[own]), DRAWS, rng, True, **theirs)

    means = np.bincount(totals, model.gp.predict(X, **about))

    sizes = np.bincount(totals)
    most = _MOST_OF_A_MAP if model.gp.choices_["exact"] else _MOST_OF_A_LARGE_MAP
    if model.gp.coordinates_ and sizes.max() > most:
        # An even sample of a region's rows gives its spread, which errs on the wide side.
        ranks, share = pd.Series(totals).groupby(totals).cumcount().to_numpy(), most / sizes
        some = np.flatnonzero(ranks * golden % 1 < share[totals])
        sums = drawn_totals(lambda own, rng: draw(some[own], rng), totals[some], None, None)
        sums = (
            means[:, None]
            + (sums - sums.mean(axis=1)[:, None]) * (sizes / np.bincount(totals[some]))[:, None]
        )
    else:
        sums = drawn_totals(draw, totals, series, found and found.shared)
    levels = {"low": (1 - wanted.level) / 2, "high": (1 + wanted.level) / 2}
    levels |= {f"quantile_{each:.15g}": each for each in wanted.quantiles}
    said = {"predicted": means}
    said["std"] = sums.std(axis=1)
    said |= {name: np.quantile(sums, own, axis=1, method="nearest") for name, own in levels.items()}
    columns = {f"{model.target}_{name}": own / sizes**mean for name, own in said.items()}
    for limit in wanted.above:
        columns[f"{model.target}_above_{limit:.15g}"] = np.mean(
            sums.T / sizes**mean > limit, axis=0
        )
    firsts = keys.iloc[np.unique(totals, return_index=True)[1]].reset_index(drop=True)
    return beside(firsts, {"rows": sizes} | columns)


def drawn_totals(
    draw: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    totals: np.ndarray,
    series: pd.DataFrame | None,
    shared: np.ndarray | None,
) -> np.ndarray:
    """Give draws of each total, (totals, DRAWS), from the number of each row's total.

    `draw` gives joint draws of some rows. Many series, whose labels are in `series`, are drawn one
    by one. A Gaussian copula then gives their sums the correlation of the errors that they share.
    """
    rng, out = np.random.default_rng(0), np.zeros((totals.max() + 1, DRAWS))
    units = Members(totals if series is None else numbered(series))
    if units.sizes.max() > MAX_TOTAL:
        raise ValueError(
            f"--total adds up from 1 to {MAX_TOTAL:,} rows of a series or a table, and here are "
            f"{units.sizes.max():,}. Ask for fewer, or part them with --by."
        )
    if series is not None and shared is not None:
        labels = np.column_stack([0 * totals, *(numbered(series[[name]]) for name in series)])
    for rows in map(units.__getitem__, range(len(units))):
        sums = pd.DataFrame(draw(rows, rng)).groupby(totals[rows]).sum()
        values = sums.to_numpy()
        if series is not None and shared is not None:
            common = (
                np.random.default_rng([1, *key]).standard_normal(DRAWS)
                for key in enumerate(labels[rows[0]])
            )
            scores = np.sqrt(np.r_[shared, 1 - shared.sum()]) @ [
                *common,
                rng.standard_normal(DRAWS),
            ]
            values = np.sort(values)[:, np.argsort(np.argsort(scores))]
        out[sums.index] += values
    return out


def numbered(keys: pd.DataFrame) -> np.ndarray:
    """Number the rows' combinations of labels as they first appear."""
    if not keys.shape[1]:
        return np.zeros(len(keys), int)
    return keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
