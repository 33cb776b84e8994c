"""What the runs so far gave: results, failures, and the runs that are still under way."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phimap.tables.names import counted, number, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import tidy
from phimap.tables.parsing.numbers import numbers
from phimap.workflows.experiments.factors import FEWEST_RUNS
from phimap.workflows.experiments.request import Request

# A worst result of this many times the size of all others is a code for a failure.
_PENALTY = 10


@dataclass(frozen=True)
class Runs:
    """The results, with NaN where a run failed or is under way."""

    asked: Request
    results: pd.DataFrame
    has_failed: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame, asked: Request, notation: Notation) -> "Runs":
        """Read the results."""
        results, has_failed = table[[]].copy(), np.zeros(len(table), bool)
        for name in asked.results:
            says_so = (tidy(table[name], notation).str.lower() == "failed").to_numpy(bool)
            values = np.full(len(table), np.nan)
            values[~says_so] = numbers(table[name][~says_so], notation)
            has_failed |= says_so | _is_penalty(name, values, asked.aims.get(name, 0))
            results[name] = values
        results[has_failed] = np.nan
        return cls(asked, results, has_failed)

    @property
    def is_pending(self) -> np.ndarray:
        """Mark the runs of which a result is still to come."""
        return self.results.isna().any(axis=1).to_numpy() & ~self.has_failed

    @property
    def is_allowed(self) -> np.ndarray:
        """Mark the finished runs that meet the limits."""
        is_met = [self.results[name].between(*ends) for name, ends in self.asked.limits.items()]
        return np.all([~self.is_pending & ~self.has_failed, *is_met], axis=0)

    @property
    def are_enough(self) -> bool:
        """Say whether every result can be modelled."""
        return self.results.count().min() >= FEWEST_RUNS

    def front(self) -> np.ndarray:
        """Give the places of the allowed runs that no other beats in every aim."""
        aims, places = self.asked.aims, np.flatnonzero(self.is_allowed)
        gains = self.results[list(aims)].to_numpy() * list(aims.values())
        front: list[int] = []
        for i in places[np.lexsort(-gains[places].T[::-1])]:
            ahead = gains[front] - gains[i]
            if not ((ahead >= 0).all(axis=1) & (ahead > 0).any(axis=1)).any():
                front.append(i)
        return np.array(front, int)

    def describe(self) -> str:
        """Say what is sought, and where the search stands."""
        aims, n_pending, n_failed = self.asked.aims, self.is_pending.sum(), self.has_failed.sum()
        sought = (
            f"the {'highest' if aims[name] > 0 else 'lowest'} {quoted(name)}" for name in aims
        )
        said = (
            f"Seeking {' and '.join(sought)}, from {counted(len(self.results) - n_pending, 'run')}"
            f"{f', of which {n_failed:,} failed,' if n_failed else ''} and {n_pending:,} under way."
        )
        if not len(front := self.front()):
            return said + " No run has met the limits yet." * bool(self.asked.limits)
        if len(aims) > 1:
            return f"{said} The front so far has {counted(len(front), 'run')}."
        within = " within the limits" * bool(self.asked.limits)
        return f"{said} The best so far{within} is {number(self.results.iloc[front[0], 0])}."


def _is_penalty(name: str, values: np.ndarray, sign: float) -> np.ndarray:
    """Mark a worst value that stands for a failure, as 1e6 does among costs of about 10."""
    distinct = np.unique(sign * values[~np.isnan(values)])
    if (
        len(distinct) <= FEWEST_RUNS
        or distinct[1] - distinct[0] < _PENALTY * abs(distinct[1:]).max()
    ):
        return np.zeros(len(values), bool)
    is_worst = sign * values == distinct[0]
    warnings.warn(
        f"{quoted(name)} is {sign * distinct[0]:g} in {counted(is_worst.sum(), 'run')}, far beyond "
        "all others, which is taken for a failure. Write 'failed' there to say so.",
        stacklevel=2,
    )
    return is_worst
