"""Boosted trees for classes: their leaves are one more φ, and can be sure of a sharp rule.

The trees are oblivious, as CatBoost's are: all nodes of a level ask the same question. So a tree is
a few arrays, and a row's leaf is the binary number that its answers spell.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_softmax

from phimap.compute.engine import Engine
from phimap.compute.jit import exp, fused
from phimap.compute.lanes import LANES, load, store

_DEPTH, _LEARNING_RATE, _PRIOR_PRECISION = 6, 0.15, 1.0
_ROUNDS_AT_ONCE, _MOST_ROUNDS = 10, 300
_QUERIES_AT_ONCE = 64
# Each level looks at most of the columns and a random few of their thresholds, which is faster and
# smooths the sum of the trees.
_THRESHOLDS, _THRESHOLDS_TRIED, _COLUMNS_TRIED = 255, 8, 0.7


@dataclass(frozen=True)
class Trees:
    """A sum of trees, which gives the classes' log probabilities."""

    columns: np.ndarray  # (trees, depth)
    thresholds: np.ndarray  # (trees, depth)
    leaves: np.ndarray  # (trees, 2**depth, classes)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Give each row's log probabilities."""
        n_trees, n_leaves, k = self.leaves.shape
        theta, scores = self.leaves.reshape(-1, k), np.empty((len(X), k))
        for start in range(0, len(X), _QUERIES_AT_ONCE):
            rows = X[start : start + _QUERIES_AT_ONCE]
            leaf = np.tile(n_leaves * np.arange(n_trees), (len(rows), 1))
            for level, pair in enumerate(zip(self.columns.T, self.thresholds.T, strict=True)):
                leaf += (rows[:, pair[0]] > pair[1]) << level
            ends = n_trees * np.arange(len(rows) + 1)
            phi = csr_array((np.ones(leaf.size), leaf.ravel(), ends), (len(rows), len(theta)))
            scores[start : start + len(rows)] = phi @ theta
        return log_softmax(scores, axis=1)


def boost(
    X: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    k: int,
    engine: Engine,
    wanted: float = np.inf,
    judged: slice = slice(None),
) -> tuple[Trees, np.ndarray] | None:
    """Boost a model without each fold, for as long as the folds' log loss falls.

    Gives the models' average, and each row's log probabilities from the model that did not see it;
    or None, as soon as there is no hope of a mean log loss of `wanted` on the `judged` rows. All
    the models see the rows of fold -1, which are not scored.
    """
    (n, d), n_folds = X.shape, folds.max() + 1
    edges = [_thresholds(column) for column in X.T]
    codes = np.array([np.searchsorted(*pair) for pair in zip(edges, X.T, strict=True)], np.uint8)
    counts, rng = np.array([len(each) for each in edges]), np.random.default_rng(0)
    start = np.log((np.bincount(labels, weights, k) + 0.5) / (weights.sum() + k / 2))
    scores = np.tile(start, (n_folds, n, 1))
    scored = weights * (folds >= 0)
    n_tried = min(max(round(_COLUMNS_TRIED * d), 4), d)

    def grow(item: tuple[int, np.ndarray]) -> tuple[np.ndarray, ...]:
        fold, chance = item
        tried = np.argsort(chance[..., :-1])[..., :n_tried].copy()
        splits = np.zeros((2, _ROUNDS_AT_ONCE, _DEPTH), np.intp)
        leaves = np.zeros((_ROUNDS_AT_ONCE, 2**_DEPTH, k))
        own = weights * (folds != fold)
        for i in range(_ROUNDS_AT_ONCE):
            offsets, tree = chance[i, :, -1].copy(), (splits[0, i], splits[1, i], leaves[i])
            _grow(codes, counts, labels, own, tried[i], offsets, scores[fold], *tree)
        return *splits, leaves

    grown, least, best = list[tuple[np.ndarray, ...]](), np.inf, (0, start)
    for turns_left in reversed(range(_MOST_ROUNDS // _ROUNDS_AT_ONCE)):
        chances = rng.random((n_folds, _ROUNDS_AT_ONCE, _DEPTH, d + 1))
        grown += engine.map(grow, list(enumerate(chances)))
        left_out = log_softmax(scores[folds, np.arange(n)], axis=1)
        losses = -left_out[np.arange(n), labels]
        # Stop once a fifth more trees have not lowered the loss by 0.2%, and keep the earlier ones.
        if (loss := np.average(losses, weights=scored)) < 0.998 * least:
            gain, least, best = least - loss, loss, (len(grown), left_out)
            reached = np.average(losses[judged], weights=scored[judged])
            if reached - turns_left * gain > wanted:  # Later trees gain less.
                break
        elif len(grown) > 1.2 * best[0]:
            break
    if reached > wanted:
        return None
    columns, places, leaves = map(np.concatenate, zip(*grown[: best[0]], strict=True))
    leaves /= n_folds
    leaves[0] += start
    padded = np.array(
        [np.pad(each, (0, _THRESHOLDS + 1 - len(each)), constant_values=np.inf) for each in edges]
    )
    return Trees(columns, padded[columns, places], leaves), best[1]


def _thresholds(column: np.ndarray) -> np.ndarray:
    """Give points midway between a column's values: all of them, or those at its quantiles."""
    values, counts = np.unique(column, return_counts=True)
    below = np.arange(len(values) - 1)
    if len(below) > _THRESHOLDS:
        ranks = np.arange(1, _THRESHOLDS + 1) * len(column) / (_THRESHOLDS + 1)
        below = np.unique(np.searchsorted(np.cumsum(counts)[:-2], ranks))
    return values[below] / 2 + values[below + 1] / 2


@fused
def _grow(
    codes: Any,
    counts: Any,
    labels: Any,
    weights: Any,
    tried: Any,
    offsets: Any,
    scores: Any,
    columns: Any,
    places: Any,
    leaves: Any,
) -> None:
    """Grow one tree by a Newton step on the log loss, and add it to all rows' scores."""
    n, k = scores.shape
    # For each row, the slopes by each class's score and then the curvatures, in whole SIMD values.
    terms, leaf = np.zeros((n, -(-2 * k // LANES) * LANES), np.float32), np.zeros(n, np.uint32)
    for i in range(n):
        top, total = scores[i, 0], np.float32(0)
        for c in range(1, k):
            top = max(top, scores[i, c])
        for c in range(k):
            terms[i, c] = exp(np.float32(scores[i, c] - top))
            total += terms[i, c]
        for c in range(k):
            p = terms[i, c] / total
            terms[i, c] = weights[i] * ((labels[i] == c) - p)
            terms[i, k + c] = weights[i] * p * (1 - p)
    for level in range(len(columns)):
        best, columns[level], places[level] = -1.0, 0, _THRESHOLDS
        for column in tried[level]:
            stride = counts[column] // _THRESHOLDS_TRIED + 1
            first = int(offsets[level] * stride)
            n_bins = (counts[column] + stride - 1 - first) // stride + 1
            bins = np.empty(counts[column] + 1, np.uint32)
            for code in range(len(bins)):
                bins[code] = (code + stride - 1 - first) // stride
            sums = _histogram(terms, leaf, 2**level, codes[column], bins)
            gains = np.zeros(n_bins)
            for node in sums:
                for j in range(1, n_bins):
                    for c in range(2 * k):
                        node[j, c] += node[j - 1, c]
                for j in range(n_bins - 1):
                    for c in range(k):
                        g, h = node[j, c], node[j, k + c]
                        gains[j] += g * g / (h + _PRIOR_PRECISION)
                        g, h = node[-1, c] - g, node[-1, k + c] - h
                        gains[j] += g * g / (max(h, 0) + _PRIOR_PRECISION)
            for j in range(n_bins - 1):
                if gains[j] > best:
                    best, columns[level], places[level] = gains[j], column, first + j * stride
        own, place = codes[columns[level]], places[level]
        for i in range(np.uint64(n)):
            leaf[i] += (own[i] > place) << level
    bins = np.zeros(_THRESHOLDS + 1, np.uint32)
    sums = _histogram(terms, leaf, len(leaves), codes[0], bins)
    for j in range(len(leaves)):
        for c in range(k):
            leaves[j, c] = _LEARNING_RATE * sums[j, 0, c] / (sums[j, 0, k + c] + _PRIOR_PRECISION)
    for i in range(n):
        for c in range(k):
            scores[i, c] += leaves[leaf[i], c]


@fused
def _histogram(terms: Any, leaf: Any, n_leaves: int, codes: Any, bins: Any) -> Any:
    """Add up the rows' terms by leaf, and by the bin of each row's code."""
    n_bins, size = np.int64(bins[-1]) + 1, terms.shape[1] // LANES
    sums = np.zeros((n_leaves, n_bins, terms.shape[1]), np.float32)
    rows, cells = terms.reshape(-1, LANES), sums.reshape(-1, LANES)
    for piece in range(size):
        for i in range(np.uint64(len(terms))):
            at = (np.int64(leaf[i]) * n_bins + bins[codes[i]]) * size + piece
            store(cells, at, load(cells, at) + load(rows, np.int64(i) * size + piece))
    return sums
