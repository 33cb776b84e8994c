"""Shapley values of a prediction, against a sample of the training rows.

A path starts at a training row, and gives it the query's columns one by one. Each column gets the
change that it makes (Štrumbelj and Kononenko, 2014). Many paths go through a cheap stand-in for the
model, and a few through what that misses, as with a control variate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.stats import rankdata

from phimap.gp.examples import Examples, evenly

Function: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""From the values of n rows to k predictions for each."""

# One explanation may cost this many predictions: by the cheap stand-in, by the model beside it, and
# by a model that has no stand-in.
_CHEAP, _DEAR, _ALONE = 1536, 32, 128
# An average over draws of the settings has few rows and is quick, but its stand-in misses more.
_CHEAP_IF_AVERAGED, _DEAR_IF_AVERAGED = 4096, 2048
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Paths:
    """Two from each of some rows, in opposite orders. That is exact for pairs of columns."""

    starts: np.ndarray  # (s, d)
    weights: np.ndarray  # (s,)

    @classmethod
    def among(cls, examples: Examples, cost: int) -> "Paths":
        """Choose rows, with weights under which each column has the moments of all the examples."""
        (m, d), shares = examples.values.shape, examples.weights / examples.weights.sum()
        count = max(cost // max(2 * (d - 1), 1), 8)
        if count >= m:
            return cls(
                np.tile(examples.values, (count // m, 1)),
                np.tile(shares / (count // m), count // m),
            )
        chosen = evenly(shares, count)
        ranks = rankdata(np.nan_to_num(examples.values, nan=-np.inf), axis=0)
        moments = legvander(2 * ranks / m - 1, min(count // (3 * d), 4))[..., 1:].reshape(m, -1)
        own = moments[chosen] - moments[chosen].mean(axis=0)
        lacking = shares @ moments - moments[chosen].mean(axis=0)
        pull = np.linalg.solve(own.T @ own + 0.1 * np.eye(len(lacking)), lacking)
        return cls(examples.values[chosen], 1 / count + own @ pull)

    def shares(self, function: Function, values: np.ndarray) -> np.ndarray:
        """Give each query the mean start, and then each column's mean change: (q, 1 + d, k)."""
        ranks = np.random.default_rng(0).random(self.starts.shape).argsort(axis=1)
        s, d = ranks.shape
        ranks, starts = np.vstack([ranks, d - 1 - ranks]), np.tile(self.starts, (2, 1))
        is_own, weights = ranks[:, None] < np.arange(1, d)[:, None], np.tile(self.weights / 2, 2)
        step, out = max(_VALUES_AT_ONCE // max(is_own.size, 1), 1), []
        for own in np.split(values, range(step, len(values), step)):
            inner = np.where(is_own, own[:, None, None], starts[:, None]).reshape(-1, d)
            found = function(np.vstack([self.starts, own, inner]))
            first, last, between = np.split(found, [s, s + len(own)])
            along = np.empty((len(own), 2 * s, 1 + d, found.shape[1]))
            along[:, :, 0], along[:, :, -1] = np.tile(first, (2, 1)), last[:, None]
            along[:, :, 1:-1] = between.reshape(along[:, :, 1:-1].shape)
            along[:, :, 1:] = np.take_along_axis(np.diff(along, axis=2), ranks[None, ..., None], 2)
            out.append(np.tensordot(weights, along, (0, 1)))
        return np.concatenate(out)


@dataclass(frozen=True)
class Explainer:
    """The paths through a stand-in, if there is one, and those through the model."""

    cheap: Paths | None
    dear: Paths

    @classmethod
    def of(
        cls, examples: Examples, model: Function, stand_in: Function | None, is_average: bool
    ) -> "Explainer":
        """Start the model's few paths where the stand-in misses as much as it does on average."""
        if stand_in is None:
            return cls(None, Paths.among(examples, _ALONE))
        if is_average:
            return cls(
                Paths.among(examples, _CHEAP_IF_AVERAGED), Paths.among(examples, _DEAR_IF_AVERAGED)
            )
        cheap = Paths.among(examples, _CHEAP)
        missed = model(cheap.starts) - stand_in(cheap.starts)
        count = max(_DEAR // max(2 * (cheap.starts.shape[1] - 1), 1), 1)
        typical = np.argsort(np.abs(missed - cheap.weights @ missed).sum(axis=1))[:count]
        return cls(cheap, Paths(cheap.starts[typical], np.full(len(typical), 1 / len(typical))))

    def __call__(
        self, model: Function, stand_in: Function | None, values: np.ndarray
    ) -> np.ndarray:
        """Give what `Paths.shares` does. Each query's add up to the model's prediction."""
        if stand_in is None or self.cheap is None:
            return self.dear.shares(model, values)
        rest = self.dear.shares(lambda rows: model(rows) - stand_in(rows), values)
        return self.cheap.shares(stand_in, values) + rest
