"""What any numbering of states tells about a recording."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.multiclass import check_classification_targets

from phimap.mcrbm.states.counting import information, tally
from phimap.mcrbm.states.sequences import Succession, group_numbers, per_row

_FROM_LABELS = {
    "classes_",
    "table_",
    "state_labels_",
    "mutual_information_",
    "normalized_mutual_information_",
}


class Labels(NamedTuple):
    """The classes, and each row's number among them, or -1 if nobody scored it."""

    classes: np.ndarray
    numbers: np.ndarray


class States(BaseEstimator):
    """The summaries that `LatentStates` and `MarkovStates` share."""

    n_states_: int
    counts_: np.ndarray
    codes_: np.ndarray

    def _states(self, X: ArrayLike, groups: ArrayLike | None, time: ArrayLike | None) -> np.ndarray:
        raise NotImplementedError

    def _describe(self, states: np.ndarray, labels: Labels | None) -> None:
        for name in _FROM_LABELS & set(vars(self)):
            delattr(self, name)
        if labels is None:
            return
        self.classes_, scored = labels.classes, labels.numbers >= 0
        shape = self.n_states_, len(self.classes_)
        self.table_ = tally(states[scored], labels.numbers[scored], shape)
        nearest, has_rows = np.arange(self.n_states_), self.table_.any(axis=1)
        if not has_rows.all():  # a state with no scored row takes the label of the nearest
            found = pairwise_distances_argmin(
                1.0 * self.codes_[~has_rows], 1.0 * self.codes_[has_rows]
            )
            nearest[~has_rows] = nearest[has_rows][found]
        self.state_labels_ = self.classes_[self.table_[nearest].argmax(axis=1)]
        self.mutual_information_, self.normalized_mutual_information_ = information(self.table_)

    def transitions(
        self, X: ArrayLike, groups: ArrayLike | None = None, time: ArrayLike | None = None
    ) -> np.ndarray:
        """Count the steps from each state to each state.

        A step joins two rows of one group that follow each other in time.

        Parameters
        ----------
        X : array-like of shape (rows, units)
            Codes.
        groups : array-like of shape (rows,), optional
            Each row's animal or recording. By default there is one.
        time : array-like of shape (rows,), optional
            Epoch numbers, seconds or datetimes. The sampling interval is the shortest common gap
            between a group's rows, and 1.5 intervals or more are a break. Rows may come in any
            order, unless the clock restarts, which is a break too. By default a group's rows are
            in order and have no breaks.

        Returns
        -------
        ndarray of shape (n_states_, n_states_)
            Counts, from the row's state to the column's.
        """
        states = self._states(X, groups, time)
        before, after = Succession.of(len(states), groups, time).steps()
        return tally(states[before], states[after], (self.n_states_, self.n_states_))

    def occupancy(
        self, X: ArrayLike, groups: ArrayLike | None = None, time: ArrayLike | None = None
    ) -> np.ndarray:
        """Give the share of rows in each state. The arguments are those of `transitions`.

        Returns
        -------
        ndarray of shape (n_states_,) or (groups, n_states_)
            With `groups`, one row for each, in the order of ``numpy.unique(groups)``.
        """
        states = self._states(X, groups, time)
        members = group_numbers(groups, len(states))
        counts = tally(members, states, (members.max() + 1, self.n_states_))
        shares = counts / counts.sum(axis=1, keepdims=True)
        return shares[0] if groups is None else shares


def checked_labels(y: ArrayLike | Labels | None, n_rows: int) -> Labels | None:
    """Refuse labels that are not one class for each row. None and NaN are rows without one."""
    if y is None or isinstance(y, Labels):
        return y
    if isinstance(y, list | tuple):  # NumPy would spell a NaN among words as "nan"
        y = np.array(y, object)
    scored = ~pd.isna(labels := per_row("y", y, n_rows, may_lack=True))
    if not scored.any():
        return None
    labels = labels[scored]
    if labels.dtype == object and not isinstance(labels[0], str):
        labels = np.array(labels.tolist())
    check_classification_targets(labels)
    classes, numbers = np.unique(labels), np.full(n_rows, -1, np.int32)
    numbers[scored] = np.searchsorted(classes, labels)
    return Labels(classes, numbers)
