"""Monitor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import trim_mean
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from phimap.compute.arguments import check_count, check_number
from phimap.compute.rollback import all_or_nothing
from phimap.compute.threads import blas_settings
from phimap.data.sources import is_mapped, read
from phimap.data.validation import check_columns, validate
from phimap.mcrbm.estimator import McRBM
from phimap.mcrbm.monitoring.history import MEMORY, follow_each_other, smoothed, with_past
from phimap.mcrbm.monitoring.normality import Normality, energy_of, modes_of, one_mode
from phimap.mcrbm.sampling.jumps import Mixture
from phimap.mcrbm.states.sequences import Succession

_N_FOLDS, _MOST_RUNS, _SHORTEST_RUN = 5, 20, 100
_FEWEST_ROWS, MOST_ROWS, _VALUES_AT_ONCE = 10, 10_000, 2**19
_COUNTS_OF_MODES = 2, 3, 4, 6, 8, 12, 16
_LEAST_GAIN = 0.05  # in nats a held-out row, for which more modes are worth it
# A broken relation is the commoner fault, so the Gaussians get most of the false alarms to spend.
_WEIGHT_OF_DISTANCE = 0.8
_TAIL_SHARE = 0.05  # of the held-out scores, whose mean excess continues the tail


@dataclass(eq=False, repr=False)
class Monitor(OutlierMixin, BaseEstimator):
    """Learn normal running, and raise an alarm for rows that depart from it.

    The training rows are cut into five folds of consecutive runs. Each fold is scored by densities
    of the others, and those held-out scores set the limit. A new row gets the five densities' mean.
    Its score uses no later row, and NaN is a gap.

    Parameters
    ----------
    estimator : McRBM, optional
        A template, with the seed and the resources. By default it has 64 mean units on the
        standardised columns. Beside it, a Gaussian for each mode watches the columns' relations.
    lags : int or "auto", default="auto"
        From 1 on, a row is judged together with the exponential average of the earlier rows, and
        the score is smoothed. Each further lag adds one earlier row by itself. With 0 each row
        stands alone. "auto" is 1 if a column follows its last value closely, and otherwise 0.
    false_alarm_rate : float, default=0.01
        The share of normal rows that may raise an alarm.

    Attributes
    ----------
    offset_ : float
        The limit, below which `score_samples` raises an alarm.
    lags_, n_modes_ : int

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) @ [[1, 1], [0, 0.1]]
    >>> Monitor().fit(X).predict([[1, 1], [1, 0]])
    array([ 1, -1])
    """

    estimator: Any = None
    lags: int | str = "auto"
    false_alarm_rate: float = 0.01

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @all_or_nothing
    @blas_settings()
    def fit(self, X: ArrayLike, y: Any = None, groups: Any = None, time: Any = None) -> Self:
        """Learn from rows of normal running. Of more than 10,000, random stretches are taken.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            At least ten rows, in the order of time unless `time` gives it.
        y : ignored
        groups, time : array-like of shape (rows,), optional
            Each row's run and its time. No past reaches across runs, or across a break in time.

        Returns
        -------
        self
        """
        check_count("lags", self.lags, 0, ["auto"])
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 1)
        if not isinstance(self.estimator, McRBM | None):
            raise TypeError(f"estimator must be an McRBM or None, not {self.estimator!r}.")
        X, rng = self._checked(X, reset=True), np.random.default_rng(0)
        rows, follows = Succession.of(len(X), groups, time).stretches(MOST_ROWS, rng)
        gaps = np.isnan(X := read(X, rows).astype(float))
        if (used := ~gaps.all(axis=1)).sum() < _FEWEST_ROWS or gaps.all(axis=0).any():
            raise ValueError(
                f"A monitor needs {_FEWEST_ROWS} rows with values and a value in each column, and "
                f"X has {used.sum()} sample(s) with values in {(~gaps).any(axis=0).sum()} of its "
                f"{X.shape[1]} columns. Give more rows, or leave out the empty columns."
            )
        # Any change in a column that was constant must show.
        self._center, spread = np.nanmean(X, axis=0), np.nanstd(X, axis=0)
        self._scale = np.maximum(spread, 1e-9 * np.where(self._center, abs(self._center), 1))
        Z = self._standardised(X)
        self.lags_ = int(follow_each_other(Z, follows) if self.lags == "auto" else self.lags)
        joined = with_past(Z, follows, self.lags_)[used]
        dithered = with_past(Z + _dither(Z, rng), follows, self.lags_)[used]
        n_runs = np.clip(len(joined) // _SHORTEST_RUN, _N_FOLDS, _MOST_RUNS) // _N_FOLDS * _N_FOLDS
        folds = np.arange(len(joined)) * n_runs // len(joined) % _N_FOLDS
        sides = [folds == k for k in range(_N_FOLDS)]
        rbm = self.estimator or default_estimator()
        self._densities: list[Normality] = []
        held = np.full((len(Z), 2), np.nan)
        for side, modes in zip(sides, _choose_modes(dithered, sides, rng), strict=True):
            self._densities.append(own := Normality.of(joined[~side], X.shape[1], modes, rbm))
            held[np.flatnonzero(used)[side]] = own.energies(joined[side])
        self._middle = np.nanmedian(held, axis=0)
        self._energies = np.sort(self._smoothed(held, follows)[used], axis=0)
        self._held = np.sort(self._oddness(held, follows)[used])
        scores, surprises = _tail(self._held)
        self.offset_ = -float(np.interp(-np.log(self.false_alarm_rate), surprises, scores))
        self.n_modes_ = len(modes.shares)
        return self

    def score_samples(self, X: ArrayLike, groups: Any = None, time: Any = None) -> np.ndarray:
        """Give each row's score, which is low for an unusual row and NaN for one of gaps alone.

        `groups` and `time` are as for `fit`, here and in the other methods.
        """
        return self._along(X, groups, time, self._scores)

    def decision_function(self, X: ArrayLike, groups: Any = None, time: Any = None) -> np.ndarray:
        """Give the score less `offset_`, which is below 0 for an alarm."""
        return self.score_samples(X, groups, time) - self.offset_

    def predict(self, X: ArrayLike, groups: Any = None, time: Any = None) -> np.ndarray:
        """Give -1 for an alarm, and 1 for any other row."""
        return np.where(self.decision_function(X, groups, time) < 0, -1, 1)

    def p_value(self, X: ArrayLike, groups: Any = None, time: Any = None) -> np.ndarray:
        """Give the share of normal rows that are at least as unusual as each row.

        Beyond the held-out rows, it falls as an exponential tail does.
        """
        scores = self.score_samples(X, groups, time)
        return _p_values(self._held, scores)

    def blame(self, X: ArrayLike, groups: Any = None, time: Any = None) -> np.ndarray:
        """Give how far each value's best guess from the others would raise its row's log density.

        Returns
        -------
        ndarray of shape (rows, columns)
            In nats, smoothed as the score is. The column with the most is likeliest to be at fault.
        """
        return self._along(X, groups, time, self._falls)

    def _checked(self, X: Any, reset: bool) -> np.ndarray:
        if is_mapped(X):
            check_columns(self, X, reset=reset)
            return X
        return validate(self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=reset)

    def _standardised(self, X: np.ndarray) -> np.ndarray:
        return ((X - self._center) / self._scale).clip(-1e6, 1e6)

    @blas_settings()
    def _along(self, X: Any, groups: Any, time: Any, answer: Callable[..., Any]) -> np.ndarray:
        """Answer for the rows in their order, a block at a time. Each block has its own lead-in."""
        check_is_fitted(self)
        X, out = self._checked(X, reset=False), np.empty(0)
        rows, follows = Succession.of(len(X), groups, time)
        lead = (MEMORY + self.lags_) * bool(self.lags_)
        size = max(_VALUES_AT_ONCE // (X.shape[1] * (self.lags_ + 1) * self.n_modes_), 8 * lead, 1)
        for start in range(0, len(X), size):
            part = slice(max(start - lead, 0), start + size)
            Z, linked = self._standardised(read(X, rows[part])), np.r_[False, follows[part][1:]]
            found = answer(with_past(Z, linked, self.lags_), linked)[start - part.start :]
            out = out if start else np.empty((len(X), *found.shape[1:]))
            out[rows[start : start + size]] = found
        return out

    def _smoothed(self, energies: np.ndarray, follows: np.ndarray) -> np.ndarray:
        own = energies - self._middle
        return smoothed(np.nan_to_num(own), follows) + 0 * own if self.lags_ else own

    def _oddness(self, energies: np.ndarray, follows: np.ndarray) -> np.ndarray:
        """Give the larger of the two densities' surprises, each by its own held-out energies."""
        pairs = zip(self._smoothed(energies, follows).T, self._energies.T, strict=True)
        first, second = (np.interp(own, *_tail(held)) for own, held in pairs)
        return np.maximum(first, _WEIGHT_OF_DISTANCE * second)

    def _scores(self, joined: np.ndarray, follows: np.ndarray) -> np.ndarray:
        energies = np.mean([own.energies(joined) for own in self._densities], axis=0)
        is_blank = np.isnan(joined[:, : self.n_features_in_]).all(axis=1, keepdims=True)
        return -self._oddness(np.where(is_blank, np.nan, energies), follows)

    def _falls(self, joined: np.ndarray, follows: np.ndarray) -> np.ndarray:
        own = np.mean([each.blame(joined) for each in self._densities], axis=0)
        return smoothed(own, follows) if self.lags_ else own


def default_estimator(**resources: Any) -> McRBM:
    """Give mean units alone. Covariance units would make far rows less surprising."""
    return McRBM(0, n_mean_units=64, whiten=False, random_state=0, **resources)


def watch(monitor: Monitor, X: np.ndarray, groups: Any, time: Any, owners: np.ndarray) -> tuple:
    """Give the scores, the p-values, and the three owners of X's columns that are most to blame."""

    def answer(joined: np.ndarray, follows: np.ndarray) -> np.ndarray:
        falls = monitor._falls(joined, follows) @ np.eye(owners.max() + 1)[owners]
        return np.c_[monitor._scores(joined, follows), np.argsort(-falls, axis=1)[:, :3]]

    found = monitor._along(X, groups, time, answer)
    return found[:, 0], _p_values(monitor._held, found[:, 0]), found[:, 1:].astype(np.int32)


def _p_values(held: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.exp(-np.interp(-scores, *_tail(held), left=0))


def _tail(held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tabulate sorted values against their surprise: minus the log of the share that is larger."""
    n, top = len(held), held[-max(int(_TAIL_SHARE * len(held)), 2) - 1 :]
    excess, surprises = max(np.mean(top[1:] - top[0]), 1e-3), np.log((n + 1) / np.arange(n, 0, -1))
    return np.r_[held, held[-1] + 1e30 * excess], np.r_[surprises, 1e30]


def _dither(Z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw noise as wide as each column's resolution, so that no mode shrinks to one value."""
    steps = (np.diff(np.unique(own[~np.isnan(own)])) for own in Z.T)
    return rng.uniform(-0.5, 0.5, Z.shape) * [np.median(own) if len(own) else 0 for own in steps]


def _choose_modes(Z: np.ndarray, sides: list, rng: np.random.Generator) -> list[Mixture]:
    """Give each fold's Gaussians, as many as suit the held-out rows best."""

    def loss(each: list[Mixture]) -> float:
        return trim_mean(np.concatenate(list(map(energy_of, each, (Z[s] for s in sides)))), 0.01)

    best = firsts = [one_mode(Z[~side]) for side in sides]
    least, n_failures = loss(best), 0
    for count in _COUNTS_OF_MODES:
        if n_failures == 2 or len(Z) < 5 * count * Z.shape[1]:
            break
        each = [modes_of(Z[~s], count, first, rng) for s, first in zip(sides, firsts, strict=True)]
        if (own := loss(each)) < least - _LEAST_GAIN:
            best, least, n_failures = each, own, 0
        else:
            n_failures += 1
    return best
