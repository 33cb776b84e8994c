"""States that follow time."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from phimap.compute.arguments import check_count, generator
from phimap.compute.threads import blas_settings
from phimap.data.sources import is_mapped, read, read_scattered
from phimap.mcrbm.states.base import States, checked_labels
from phimap.mcrbm.states.counting import tally
from phimap.mcrbm.states.hmm import HiddenMarkov
from phimap.mcrbm.states.logistic import label_model, slower_states
from phimap.mcrbm.states.sequences import Succession

MOST_STATES = 256
_VALUES_FOR_EM = 2**22  # rows times units and states; more would hardly change the estimates
_VALUES_FOR_SLOWNESS = 2**16  # rows times states, for the regressions of `slower_states`
_N_STARTS, _TRIAL_STEPS, _MOST_STEPS = 4, 10, 200
_TOLERANCE = 1e-4  # nats a row


@dataclass(eq=False, repr=False)
class MarkovStates(States):
    """Hidden Markov states over codes, so that a row's neighbours in time help to tell its state.

    Each state has a probability for each unit. The fit starts from k-means, and is by EM.
    Where states along the codes' slowest directions last far better, as those of a variance do,
    they are taken instead. All groups share the states, of which 0 is the commonest.

    Parameters
    ----------
    n_states : int, default=8
        At most 256.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    transition_matrix_ : ndarray of shape (n_states, n_states)
        The probability of a step from the row's state to the column's.
    start_probabilities_ : ndarray of shape (n_states,)
        Of each state at a group's first row, and after a break.
    codes_ : ndarray of shape (n_states, units)
        The probability that each unit is on in each state.
    unit_weight_ : float
        The power to which a unit's likelihood is raised. Units are not independent, so a row
        counts as 20 of them at most.
    n_states_, counts_, classes_, table_, state_labels_, mutual_information_
        As for `LatentStates`, and so is ``normalized_mutual_information_``.

    Examples
    --------
    >>> codes = np.repeat([[0.9, 0.1], [0.1, 0.9]], [30, 20], axis=0)
    >>> codes[10] = [0.4, 0.6]
    >>> MarkovStates(2, random_state=0).fit(codes).predict(codes)[[9, 10, 40]]
    array([0, 0, 1])
    """

    n_states: int = 8
    random_state: Any = None

    @blas_settings()  # NumPy and SciPy each have BLAS threads, which would compete for the cores
    def fit(
        self,
        codes: ArrayLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        time: ArrayLike | None = None,
    ) -> Self:
        """Find the states.

        Parameters
        ----------
        codes : array-like of shape (rows, units)
            Between 0 and 1, as `McRBM.transform` gives them. A memory map is read in blocks.
        y : array-like of shape (rows,), optional
            Labels, such as sleep stages. They describe the states, and do not change them. None
            or NaN is a row that nobody scored, and a few dozen scored rows may be enough.
        groups, time : array-like of shape (rows,), optional
            As for `transitions`. Nothing is carried across groups or breaks.
        """
        check_count("n_states", self.n_states)
        if hasattr(self, "codes_"):
            del self.codes_  # a failed fit must not leave the last one's model
        table = self._checked(codes, reset=True)
        if self.n_states > min(len(table), MOST_STATES):
            raise ValueError(
                f"n_states={self.n_states} is too many: the limit is {MOST_STATES}, and there are "
                f"{len(table):,} sample(s). Ask for fewer states."
            )
        labels, order = checked_labels(y, len(table)), Succession.of(len(table), groups, time)
        rng = generator(self.random_state)

        def sample(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
            some = order.stretches(n_rows, rng)
            return read_scattered(table, some.rows).astype(float, copy=False), some.follows

        most = _VALUES_FOR_EM // (table.shape[1] + self.n_states)
        model = _fitted(*sample(most), self.n_states, rng)
        model = slower_states(*sample(min(most, _VALUES_FOR_SLOWNESS // self.n_states)), model, rng)
        states = model.likeliest(table, order)
        counts = np.bincount(states, minlength=self.n_states)
        ranks = np.argsort(-counts, kind="stable")
        model = model.renumbered(ranks)
        self.start_probabilities_, self.transition_matrix_, self.codes_, self.unit_weight_ = model[
            :4
        ]
        self.n_states_, self.counts_ = len(ranks), counts[ranks]
        states = np.argsort(ranks)[states]
        self._describe(states, labels)
        self._logits = model.logits
        self._of_labels = labels and label_model(
            table, order, states, labels.numbers, len(labels.classes)
        )
        return self

    def predict(
        self, codes: ArrayLike, groups: ArrayLike | None = None, time: ArrayLike | None = None
    ) -> np.ndarray:
        """Give each row's likeliest state, by `predict_proba`."""
        model, table, order = self._query(codes, groups, time)
        return model.likeliest(table, order)

    def predict_proba(
        self, codes: ArrayLike, groups: ArrayLike | None = None, time: ArrayLike | None = None
    ) -> np.ndarray:
        """Give each row's probability of each state, given all rows up to the breaks around it.

        The arguments are those of `fit`.
        """
        return _gathered(posteriors_of(self, codes, groups, time))

    def label_probabilities(
        self, codes: ArrayLike, groups: ArrayLike | None = None, time: ArrayLike | None = None
    ) -> np.ndarray:
        """Give each row's probability of each of `classes_`, given the rows around it.

        The labels have a hidden Markov model of their own, so one that no state stands for can
        still be found. The arguments are those of `fit`, which must have had labels.
        """
        return _gathered(posteriors_of(self, codes, groups, time, of_labels=True))

    def _states(self, X: ArrayLike, groups: ArrayLike | None, time: ArrayLike | None) -> np.ndarray:
        return self.predict(X, groups, time)

    def _query(self, codes: Any, groups: Any, time: Any) -> tuple[HiddenMarkov, Any, Succession]:
        check_is_fitted(self, "codes_")
        table = self._checked(codes, reset=False)
        model = HiddenMarkov(
            self.start_probabilities_,
            self.transition_matrix_,
            self.codes_,
            self.unit_weight_,
            self._logits,
        )
        return model, table, Succession.of(len(table), groups, time)

    def _checked(self, codes: Any, reset: bool) -> np.ndarray:
        table = validate_data(self, codes, reset=reset, ensure_all_finite=False)
        table = codes if is_mapped(codes) else table
        for block in gen_batches(len(table), max(2**20 // table.shape[1], 1)):
            some = read(table, block)
            if (wrong := ~((some >= 0) & (some <= 1))).any():
                raise ValueError(
                    f"codes must lie between 0 and 1, with no NaN or infinity, but row "
                    f"{block.start + wrong.any(axis=1).argmax()} has {some[wrong][0]:g}. Give "
                    "what McRBM.transform gives."
                )
        return table


def posteriors_of(
    states: MarkovStates, codes: Any, groups: Any, time: Any, *, of_labels: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `predict_proba` or `label_probabilities` in parts, each with its rows' numbers."""
    model, table, order = states._query(codes, groups, time)
    if not of_labels:
        return model.posteriors(table, order)
    if states._of_labels is None:
        raise ValueError("These states were fitted without labels. Give some to fit, as y.")
    return states._of_labels.posteriors(table, order)


def _gathered(parts: Iterator[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    rows, probabilities = map(np.concatenate, zip(*parts, strict=True))
    return probabilities[np.argsort(rows)]


def _fitted(
    codes: np.ndarray, follows: np.ndarray, n_states: int, rng: np.random.Generator
) -> HiddenMarkov:
    """Take a few steps of EM from several starts, and go on from the likeliest."""
    starts = (_clustered(codes, follows, n_states, rng) for _ in range(_N_STARTS))
    trials = [_improved(model, codes, follows, _TRIAL_STEPS) for model in starts]
    return _improved(max(trials, key=lambda trial: trial[1])[0], codes, follows, _MOST_STEPS)[0]


def _clustered(
    codes: np.ndarray, follows: np.ndarray, n_states: int, rng: np.random.Generator
) -> HiddenMarkov:
    with warnings.catch_warnings():  # states beyond the distinct codes just stay empty
        warnings.simplefilter("ignore", ConvergenceWarning)
        states = KMeans(n_states, max_iter=20, random_state=rng.integers(2**31)).fit_predict(codes)
    steps = tally(states[:-1][follows[1:]], states[follows], (n_states, n_states))
    return HiddenMarkov.maximising(codes, np.eye(n_states)[states], steps)


def _improved(
    model: HiddenMarkov, codes: np.ndarray, follows: np.ndarray, n_steps: int
) -> tuple[HiddenMarkov, float]:
    before = -np.inf
    for _ in range(n_steps):
        probabilities, steps, log_likelihood = model.expectations(codes, follows)
        model = HiddenMarkov.maximising(codes, probabilities, steps)
        if log_likelihood - before < _TOLERANCE * len(codes):
            break
        before = log_likelihood
    return model, log_likelihood
