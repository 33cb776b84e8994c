"""Hidden Markov models whose emission is a logistic regression, divided by its classes' shares.

It does not take the units for independent, so many mean units cannot outvote a covariance unit.
It gives the model of the labels, and states that differ only in their variance.
"""

import warnings
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.ndimage import uniform_filter1d
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from phimap.data.sources import read
from phimap.mcrbm.states.counting import tally
from phimap.mcrbm.states.hmm import HiddenMarkov
from phimap.mcrbm.states.sequences import Succession

_MOST_SCORED = 50_000
_PRIOR_VARIANCE = 0.25  # of a unit's weight, for codes whose mean variance is 1
_EVIDENCE = 0.65  # the power of a row's likelihood, since neighbouring rows err alike
_UNSCORED_STEPS = 1000  # for so many scored steps, the guesses about all others count at most
_DIRECTIONS, _LAGS, _EM_STEPS = 20, (1, 2, 3), 12
_BY_FAR = 1.2  # times the information that the independent units' states carry through time


def _regressed(
    codes: np.ndarray, basis: np.ndarray, classes: np.ndarray, n_classes: int, steps: int
) -> np.ndarray:
    """Give the logits of ``p(class | codes) / p(class)``, with weights in the span of a basis."""
    counts, centre = np.bincount(classes, minlength=n_classes), codes.mean(axis=0)
    logits, seen = np.zeros((codes.shape[1] + 1, n_classes)), np.flatnonzero(counts)
    logits[-1, counts == 0] = -50
    if len(seen) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = LogisticRegression(max_iter=steps, tol=3e-4).fit(
                (codes - centre) @ basis, classes
            )
        own = seen[-len(fitted.coef_) :]  # of two classes, only the second has weights
        logits[:-1, own] = weights = basis @ fitted.coef_.T
        logits[-1, own] = fitted.intercept_ - centre @ weights
        logits[-1, seen] -= np.log(counts[seen] / len(classes))
    return logits


def label_model(
    codes: Any, order: Succession, states: np.ndarray, labels: np.ndarray, n_classes: int
) -> HiddenMarkov:
    """Give a model of the labels, of which any number may be -1 for unscored.

    A few scattered labels show no steps, so unscored rows lend theirs under their states' labels.
    """
    scored, shape = np.flatnonzero(labels >= 0), (n_classes, n_classes)
    table = tally(states[scored], labels[scored], (states.max() + 1, n_classes))
    guesses = np.where(table.any(axis=1), table.argmax(axis=1), -1)[states]

    def steps_in(each: np.ndarray) -> np.ndarray:
        before, after = order.only(each >= 0).steps()
        return tally(each[before], each[after], shape)

    known, guessed = steps_in(labels), steps_in(np.where(labels < 0, guesses, -1))
    steps = (
        known
        + guessed * min(_UNSCORED_STEPS / max(guessed.sum(), 1), 1)
        + 0.2
        + 2 * np.eye(n_classes)
    )
    some = scored[:: -(-len(scored) // _MOST_SCORED)]
    seen = read(codes, some).astype(float)
    size = np.sqrt(_PRIOR_VARIANCE / (seen.var(axis=0).mean() + 1e-12))
    logits = _EVIDENCE * _regressed(
        seen, size * np.eye(seen.shape[1]), labels[some], n_classes, 300
    )
    shares, units = table.sum(axis=0) + 0.5, np.full((n_classes, seen.shape[1]), 0.5)
    return HiddenMarkov(
        shares / shares.sum(), steps / steps.sum(axis=1, keepdims=True), units, 1.0, logits
    )


def slower_states(
    codes: np.ndarray, follows: np.ndarray, usual: HiddenMarkov, rng: np.random.Generator
) -> HiddenMarkov:
    """Seek states along the codes' slowest directions, and take them if they last far better."""
    (n, n_units), S = codes.shape, len(usual.start)
    by_chance = n_units * (S - 1)  # in nats, one for each weight
    if not 0 < by_chance < follows.sum() * np.log(S) / 2:
        return usual
    centred = codes - codes.mean(axis=0)
    spread = centred.T @ centred / n
    lagged = sum(centred[lag:].T @ centred[:-lag] for lag in _LAGS) / (n * len(_LAGS))
    ridge = (1e-4 * spread.trace() / n_units + 1e-12) * np.eye(n_units)
    memories, basis = eigh((lagged + lagged.T) / 2, spread + ridge)
    # A direction that flips at every row foretells the next one as well as a slow direction does.
    kept = np.argsort(np.abs(memories))[-_DIRECTIONS:]
    memories, basis = memories[kept], basis[:, kept]

    def from_states(states: np.ndarray, steps: np.ndarray | None) -> tuple[HiddenMarkov, Any]:
        """Take the M step, and the E step, with the likelihood over that of unordered rows."""
        if steps is None:
            steps = tally(states[:-1][follows[1:]], states[follows], (S, S))
        model = HiddenMarkov.maximising(codes, np.eye(S)[states], steps)
        model = model._replace(logits=(logits := _regressed(codes, basis, states, S, 40)))
        found = model.expectations(codes, follows)
        alone = logsumexp(codes @ logits[:-1] + logits[-1], axis=1, b=model.start).sum()
        return model, found._replace(log_likelihood=found.log_likelihood - alone)

    _, before = from_states(usual.expectations(codes, follows).probabilities.argmax(axis=1), None)
    flips = np.sign(memories) ** np.arange(n)[:, None]
    slow = flips * uniform_filter1d(flips * (centred @ basis) * memories, 5, axis=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = KMeans(S, n_init=2, random_state=rng.integers(2**31)).fit_predict(slow)
    model, found = from_states(start, None)
    for _ in range(_EM_STEPS):  # each row's state is drawn, as the regression takes no shares
        drawn = (found.probabilities.cumsum(axis=1)[:, :-1] < rng.random((n, 1))).sum(axis=1)
        model, found = from_states(drawn, found.transitions)
    return model if found.log_likelihood > _BY_FAR * before.log_likelihood + by_chance else usual
