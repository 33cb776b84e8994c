"""Methods that answer each row on its own, made to work on rows that are not in memory."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from functools import partial, wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from phimap.data.sources import check_columns, is_dask, is_mapped, read

Method = TypeVar("Method", bound=Callable[..., Any])

_VALUES_AT_ONCE = 2**20


def rowwise(method: Method) -> Method:
    """Make ``method(self, X, ...)`` lazy for Dask, and read a mapped file a piece at a time."""

    @wraps(method)
    def spread(self: Any, X: Any, *arguments: Any, **keywords: Any) -> Any:
        if not (is_dask(X) or (is_mapped(X) and X.size > _VALUES_AT_ONCE)):
            return method(self, X, *arguments, **keywords)
        given = signature(method).bind(self, X, *arguments, **keywords).arguments
        if given.get("return_cov"):  # not row by row
            return method(self, X, *arguments, **keywords)
        check_is_fitted(self)
        check_columns(self, X, reset=False)
        # A copy, so that a later fit does not change what a lazy result will be.
        model = copy(self)
        vars(model).pop("feature_names_in_", None)
        vars(model).pop("_sklearn_output_config", None)
        model.verbose = False
        answer = partial(_answer, model, method.__name__, arguments, keywords)
        results = _lazily(answer, model, X) if is_dask(X) else _in_pieces(answer, X)
        return results if len(results) > 1 else results[0]

    return cast(Method, spread)


def _answer(
    model: Any, name: str, arguments: tuple, keywords: dict, X: Any
) -> tuple[np.ndarray, ...]:
    rows = np.asarray(X)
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
