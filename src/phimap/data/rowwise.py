"""Methods that answer each row on its own, made to work on rows that are not in memory."""

import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from functools import partial, wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from phimap.compute.engine import Engine
from phimap.data.frames import to_matrix
from phimap.data.sources import Chunk, Source, is_dask, is_mapped, read
from phimap.data.validation import check_columns

Method = TypeVar("Method", bound=Callable[..., Any])

_VALUES_AT_ONCE = 2**20


def rowwise(method: Method) -> Method:
    """Make ``method(self, X, ...)`` lazy for Dask, and read a mapped file a piece at a time."""

    @wraps(method)
    def spread(self: Any, X: Any, *arguments: Any, **keywords: Any) -> Any:
        if not (is_dask(X) or (is_mapped(X) and X.size > _VALUES_AT_ONCE)):
            return method(self, X, *arguments, **keywords)
        if getattr(self, "_encoding", None) is not None and is_dask(X):  # Its cells are no numbers.
            return method(self, *in_memory(X), *arguments, **keywords)
        given = signature(method).bind(self, X, *arguments, **keywords).arguments
        if given.get("return_cov"):  # not row by row
            return method(self, X, *arguments, **keywords)
        if names := [k for k in ("exposure", "groups", "y_error") if np.ndim(keywords.get(k, 0))]:
            X, *values = in_memory(X, *map(keywords.get, names))  # they must stay with their rows
            return method(self, X, *arguments, **keywords | dict(zip(names, values, strict=True)))
        model = _for_blocks(self, X)
        answer = partial(_answer, model, method.__name__, arguments, keywords)
        results = _lazily(answer, model, X) if is_dask(X) else _in_pieces(answer, X)
        return results if len(results) > 1 else results[0]

    return cast(Method, spread)


def in_memory(*values: Any) -> tuple:
    """Compute those that are Dask's, in one pass so that their rows stay together."""
    return sys.modules["dask"].compute(*values) if any(map(is_dask, values)) else values


class ScoreMixin:
    """Scikit-learn's ``score``, also for Dask. It must come before that library's mixins."""

    def score(
        self: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        exposure: Any = None,
    ) -> float:
        """Give a regressor's R², or a classifier's accuracy.

        Parameters
        ----------
        X, y, sample_weight, groups, exposure
            As for `fit`.

        Returns
        -------
        float
        """
        metric = accuracy_score if is_classifier(self) else r2_score
        about = {k: v for k, v in {"groups": groups, "exposure": exposure}.items() if v is not None}
        if about or not is_dask(X):
            y, predicted, weights = in_memory(y, self.predict(X, **about), sample_weight)
            return metric(y, predicted, sample_weight=weights)
        work = partial(_beside_targets, _for_blocks(self, X))
        source = Source(X, y=y, sample_weight=sample_weight)
        chunks = source.map(work, Engine.of(self), "Scoring")
        y, predicted, weights = map(np.concatenate, zip(*chunks, strict=True))
        return metric(y, predicted, sample_weight=weights)


def _beside_targets(model: Any, chunk: Chunk, engine: Engine) -> tuple[np.ndarray, ...]:
    y, weights = chunk.others
    predicted = model.set_params(n_jobs=engine.n_threads).predict(chunk.X)
    return y, predicted, np.ones(len(y)) * (1 if weights is None else weights)


def _for_blocks(estimator: Any, X: Any) -> Any:
    """Check X's columns. Give a copy that takes plain arrays, and that no later fit changes."""
    check_is_fitted(estimator)
    check_columns(estimator, X, reset=False)
    model = copy(estimator)
    vars(model).pop("feature_names_in_", None)
    vars(model).pop("_sklearn_output_config", None)
    model.verbose = False
    return model


def _answer(
    model: Any, name: str, arguments: tuple, keywords: dict, X: Any
) -> tuple[np.ndarray, ...]:
    rows = to_matrix(X)
    with warnings.catch_warnings(action="ignore") if not len(rows) else nullcontext():
        # For no rows, a made-up one shows the results' shapes and types.
        asked = rows if len(rows) else np.ones((1, rows.shape[1]), rows.dtype)
        results = getattr(model, name)(asked, *arguments, **keywords)
    results = results if isinstance(results, tuple) else (results,)
    return tuple(np.asarray(result)[: len(rows)] for result in results)


def _lazily(answer: Callable[..., tuple], model: Any, X: Any) -> tuple:
    from phimap.data import cluster

    dtypes = X.dtypes if hasattr(X, "dtypes") else [X.dtype]
    dtype = np.float32 if all(each == np.float32 for each in dtypes) else np.float64
    like = answer(np.empty((0, X.shape[1]), dtype))
    model.n_jobs = 1  # Dask runs the blocks side by side
    return cluster.map_rows(answer, X, like)


def _in_pieces(answer: Callable[..., tuple], X: np.ndarray) -> tuple:
    step = max(_VALUES_AT_ONCE // X.shape[1], 1)
    outs: tuple = ()
    for rows in (slice(start, start + step) for start in range(0, len(X), step)):
        results = answer(read(X, rows))
        outs = outs or tuple(np.empty((len(X), *r.shape[1:]), r.dtype) for r in results)
        for out, result in zip(outs, results, strict=True):
            out[rows] = result
    return outs
