"""A hidden Markov model of codes: the forward-backward recursions, and Baum and Welch's EM."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from phimap.compute.jit import fused
from phimap.data.sources import read
from phimap.mcrbm.states.sequences import Succession

_VALUES_AT_ONCE = 2**20
# Units that look at the same few columns are far from independent. Counted in full, their evidence
# would swamp that of a row's neighbours in time.
_MOST_INDEPENDENT = 20
_PSEUDO_COUNT = 0.5  # Jeffreys's prior, which also keeps every sequence possible


class Expectations(NamedTuple):
    """What a model makes of some sequences."""

    probabilities: np.ndarray  # (rows, S)
    transitions: np.ndarray  # (S, S)  expected counts
    log_likelihood: float


class HiddenMarkov(NamedTuple):
    """S states, in each of which the units are independent coins, unless it has `logits`."""

    start: np.ndarray  # (S,)  after a break
    transitions: np.ndarray  # (S, S)  from row to column
    units: np.ndarray  # (S, units)  the probability of being on
    weight: float = 1.0  # the power to which a row's likelihood is raised
    # (units + 1, S)  from codes and a 1 to log likelihoods, but for a term that all states share
    logits: np.ndarray | None = None

    @classmethod
    def maximising(
        cls, codes: np.ndarray, probabilities: np.ndarray, transitions: np.ndarray
    ) -> "HiddenMarkov":
        """Take the M step. A break says nothing of the state, so any row counts as a start."""
        counts = probabilities.sum(axis=0) + 2 * _PSEUDO_COUNT
        steps = transitions + _PSEUDO_COUNT / len(counts)
        units = (probabilities.T @ codes + _PSEUDO_COUNT) / counts[:, None]
        weight = min(_MOST_INDEPENDENT / codes.shape[1], 1.0)
        return cls(counts / counts.sum(), steps / steps.sum(axis=1, keepdims=True), units, weight)

    def renumbered(self, order: np.ndarray) -> "HiddenMarkov":
        """Give the same model with its states in another order."""
        steps = np.ascontiguousarray(self.transitions[np.ix_(order, order)])
        logits = None if self.logits is None else self.logits[:, order]
        return HiddenMarkov(self.start[order], steps, self.units[order], self.weight, logits)

    def emissions(self, codes: np.ndarray) -> tuple[np.ndarray, float]:
        """Give each row's likelihood in each state, over its largest; and the log of those."""
        if self.logits is None:
            off = np.log1p(-self.units)
            logs = (np.log(self.units) - off) @ codes.T + off.sum(axis=1, keepdims=True)
            logs *= self.weight
        else:
            logs = self.logits[:-1].T @ codes.T + self.logits[-1:].T
        largest = logs.max(axis=0)
        return np.ascontiguousarray(np.exp(logs - largest).T), float(largest.sum())

    def expectations(self, codes: np.ndarray, follows: np.ndarray) -> Expectations:
        """Take the E step, for rows in order."""
        likelihoods, scale = self.emissions(codes)
        ahead = _backward(self.transitions, likelihoods, follows, np.ones_like(self.start))
        found, counts, _, total = _forward(*self[:2], likelihoods, follows, ahead, self.start)
        return Expectations(found, counts, total + scale)

    def likeliest(self, codes: Any, order: Succession) -> np.ndarray:
        """Give each row's likeliest state; 0 for a row that is not in the line."""
        states = np.zeros(len(codes), int)
        for rows, probabilities in self.posteriors(codes, order):
            states[rows] = probabilities.argmax(axis=1)
        return states

    def posteriors(self, codes: Any, order: Succession) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some rows' numbers and their states' probabilities, given all the rows.

        Only the messages between blocks are kept, so memory does not grow with the rows.
        """
        blocks = list(
            gen_batches(len(order.rows), max(_VALUES_AT_ONCE // sum(self.units.shape), 1))
        )

        def back(block: slice, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            likelihoods, _ = self.emissions(read(codes, order.rows[block]).astype(float))
            return likelihoods, _backward(
                self.transitions, likelihoods, order.follows[block], later
            )

        messages = [np.ones_like(self.start)]
        for block in blocks[:0:-1]:
            messages.append(back(block, messages[-1])[1][0].copy())
        last = self.start
        for block in blocks:
            likelihoods, ahead = back(block, messages.pop())
            found, _, last, _ = _forward(*self[:2], likelihoods, order.follows[block], ahead, last)
            yield order.rows[block], found


@fused
def _backward(transitions: Any, likelihoods: Any, follows: Any, later: Any) -> Any:
    """Give ``p(rows from t on | state of row t - 1)``, each to a factor, and `later` after them."""
    n_rows, S = likelihoods.shape
    ahead = np.ones((n_rows + 1, S))
    ahead[n_rows] = later
    for t in range(n_rows - 1, -1, -1):
        if follows[t]:
            total = 0.0
            for i in range(S):
                value = 0.0
                for j in range(S):
                    value += transitions[i, j] * likelihoods[t, j] * ahead[t + 1, j]
                ahead[t, i] = value
                total += value
            for i in range(S):
                ahead[t, i] /= total
    return ahead


@fused
def _forward(
    start: Any, transitions: Any, likelihoods: Any, follows: Any, ahead: Any, earlier: Any
) -> Any:
    """Give the posteriors, the expected steps, the last row's filter and the log likelihood."""
    n_rows, S = likelihoods.shape
    posteriors, counts = np.empty((n_rows, S)), np.zeros((S, S))
    last, prior, log_likelihood = earlier.copy(), np.empty(S), 0.0
    for t in range(n_rows):
        evidence = total = 0.0
        for j in range(S):
            value = 0.0
            for i in range(S):
                value += last[i] * transitions[i, j]
            prior[j] = value if follows[t] else start[j]
            posteriors[t, j] = likelihoods[t, j] * ahead[t + 1, j]
            evidence += prior[j] * likelihoods[t, j]
            total += prior[j] * posteriors[t, j]
        if follows[t]:
            for i in range(S):
                for j in range(S):
                    counts[i, j] += last[i] / total * posteriors[t, j]
        for j in range(S):
            posteriors[t, j] *= prior[j] / total
            last[j] = prior[j] * likelihoods[t, j] / evidence
        log_likelihood += np.log(evidence)
    return posteriors, counts * transitions, last, log_likelihood
