"""What any numbering of states tells about a recording."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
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


class States(BaseEstimator):
    """The summaries that `LatentStates` and `MarkovStates` share."""

    n_states_: int
    counts_: np.ndarray

    def _states(self, X: ArrayLike, groups: ArrayLike | None, time: ArrayLike | None) -> np.ndarray:
        raise NotImplementedError

    def _describe(self, states: np.ndarray, labels: np.ndarray | None) -> None:
        for name in _FROM_LABELS & set(vars(self)):
            delattr(self, name)
        if labels is None:
            return
        self.classes_ = np.unique(labels)
        numbers = np.searchsorted(self.classes_, labels)
        self.table_ = tally(states, numbers, (self.n_states_, len(self.classes_)))
        self.state_labels_ = self.classes_[self.table_.argmax(axis=1)]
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


def checked_labels(y: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Refuse labels that are not one class for each row."""
    if y is None:
        return None
    labels = per_row("y", y, n_rows)
    check_classification_targets(labels)
    return labels
