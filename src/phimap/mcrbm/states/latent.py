"""Binary codes as numbered states."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from phimap.compute.arguments import check_count, check_number
from phimap.mcrbm.states.base import States, checked_labels

_MOST_DISTANCES = 2**22  # held at once in the search for the nearest state
_MOST_STATES = 100


@dataclass(eq=False, repr=False)
class LatentStates(States):
    """Number the distinct on-off patterns of hidden units, the commonest first.

    Parameters
    ----------
    threshold : float, default=0.5
        A unit is on where its probability is at least this.
    min_count : int or "auto", default="auto"
        A pattern needs this many training rows to be a state. A row with a rarer or an unseen
        pattern goes to the state that differs in the fewest units, the commoner on a tie.
        "auto" keeps the 100 commonest patterns.

    Attributes
    ----------
    n_states_ : int
    codes_ : ndarray of shape (n_states_, units), bool
        Each state's pattern.
    counts_ : ndarray of shape (n_states_,)
        The training rows that go to each state.
    classes_ : ndarray of shape (labels,)
        The sorted labels. This and the rest exist only after a fit with labels.
    table_ : ndarray of shape (n_states_, labels)
        The training rows with each state and label.
    state_labels_ : ndarray of shape (n_states_,)
        Each state's commonest label: ``state_labels_[predict(codes)]`` labels new rows.
    mutual_information_ : float
        Between state and label in the training rows, in nats.
    normalized_mutual_information_ : float
        The same over the labels' entropy: 1 if the state tells the label.

    Examples
    --------
    >>> codes = [[0.9, 0.2], [0.1, 0.8], [0.3, 0.7], [0.2, 0.9]]
    >>> states = LatentStates().fit(codes)
    >>> states.predict(codes)
    array([1, 0, 0, 0])
    >>> states.transitions(codes, time=[0, 1, 2, 9])
    array([[1, 0],
           [1, 0]])
    """

    threshold: float = 0.5
    _: KW_ONLY
    min_count: int | str = "auto"

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Find the states.

        Parameters
        ----------
        X : array-like of shape (rows, units)
            Codes, as `McRBM.transform` gives them.
        y : array-like of shape (rows,), optional
            Labels, such as sleep stages. They describe the states, and do not change them. None
            or NaN is a row that nobody scored.
        """
        check_number("threshold", self.threshold)
        check_count("min_count", self.min_count, also=["auto"])
        least, most = (1, _MOST_STATES) if self.min_count == "auto" else (int(self.min_count), None)
        on = validate_data(self, X) >= self.threshold
        labels = checked_labels(y, len(on))
        patterns, pattern_of_row = _distinct(on)
        counts = np.bincount(pattern_of_row)
        if counts.max() < least:
            raise ValueError(
                f"No pattern reaches min_count={self.min_count}: the commonest has {counts.max()} "
                f"of {len(on)} rows. Lower min_count, or use fewer units."
            )
        order = np.argsort(-counts, kind="stable")
        codes = patterns[order[counts[order] >= least][:most]]
        # Rare patterns add to their states' counts, which may reorder the states. That only
        # favours the states that gained, so it comes to rest.
        while True:
            states = _nearest(patterns, codes)[pattern_of_row]
            counts = np.bincount(states, minlength=len(codes))
            if (np.diff(counts) <= 0).all():
                break
            codes = codes[np.argsort(-counts, kind="stable")]
        self.codes_, self.counts_, self.n_states_ = codes, counts, len(codes)
        self._describe(states, labels)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each row's state number, where 0 is the commonest state of the training rows."""
        check_is_fitted(self, "codes_")
        patterns, pattern_of_row = _distinct(validate_data(self, X, reset=False) >= self.threshold)
        return _nearest(patterns, self.codes_)[pattern_of_row]

    def _states(self, X: ArrayLike, groups: ArrayLike | None, time: ArrayLike | None) -> np.ndarray:
        return self.predict(X)


def _keys(patterns: np.ndarray) -> np.ndarray:
    packed = np.ascontiguousarray(np.packbits(patterns, axis=1))
    return packed.view(f"V{packed.shape[1]}")[:, 0]


def _distinct(on: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, first, inverse = np.unique(_keys(on), return_index=True, return_inverse=True)
    return on[first], inverse


def _nearest(patterns: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Give each pattern's nearest code by Hamming distance, the first on a tie."""
    known, wanted = _keys(codes), _keys(patterns)
    order = np.argsort(known)
    nearest = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(codes) - 1)]
    unseen = np.flatnonzero(known[nearest] != wanted)
    if len(unseen):
        signs = np.where(codes, np.float32(1), np.float32(-1)).T
        for block in gen_batches(len(unseen), max(1, _MOST_DISTANCES // len(codes))):
            own = np.where(patterns[unseen[block]], np.float32(1), np.float32(-1))
            nearest[unseen[block]] = (own @ signs).argmax(axis=1)
    return nearest
