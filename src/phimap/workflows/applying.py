"""Any saved model, as a function from a table's rows to the columns that a command writes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from phimap.data.validation import time_columns
from phimap.gp import reporting
from phimap.gp.columns import Parsed
from phimap.gp.estimator import GPEstimator
from phimap.tables.encoder import TableEncoder, encoding_of, named_as, parse
from phimap.tables.names import counted, find_columns
from phimap.tables.options import Notation, ReadOptions
from phimap.tables.parsing.cells import refuse
from phimap.tables.parsing.dates import days
from phimap.tables.parsing.notation import as_numbers, settle
from phimap.workflows.supervised.asking import Wanted, answers, read_and_warn
from phimap.workflows.supervised.summary import Fitted

Encode = Callable[[pd.DataFrame], Any]


def predictor(model: Any, notation: Notation, wanted: Wanted) -> Callable[[pd.DataFrame], dict]:
    """Give what makes the columns of ``phimap predict``."""
    encode, gp = _split(model, notation)
    if not isinstance(gp, GPEstimator):
        raise ValueError(
            "This model has no target. Use phimap transform, or make one with phimap fit."
        )
    wanted.check(gp)
    if isinstance(model, Fitted):
        return lambda rows: answers(gp, *read_and_warn(model, rows, notation), wanted, model.target)
    return lambda rows: answers(gp, encode(rows), {}, wanted, "y")


def expecting(model: Any, options: ReadOptions) -> ReadOptions:
    """Tell the readers which columns a model takes."""
    first = estimators(model)[0]
    if isinstance(first, TableEncoder):
        return replace(options, expected=encoding_of(first).names)
    by_position = ("",) * getattr(first, "n_features_in_", 0)
    return replace(options, expected=tuple(getattr(first, "feature_names_in_", by_position)))


def transformer(model: Any, notation: Notation, legacy: bool) -> Encode:
    """Give what makes the frame of ``phimap transform``."""
    encode, last = _split(model, notation)
    if not hasattr(last, "transform"):
        raise ValueError(
            "This model gives no features. Use phimap predict, or make one with phimap fit-rbm."
        )

    def transform(frame: pd.DataFrame) -> pd.DataFrame:
        X = encode(frame)
        codes = np.asarray(last.legacy_probabilities(X) if legacy else last.transform(X))
        return pd.DataFrame(codes, frame.index, code_names(last))

    return transform


def code_names(estimator: Any) -> list[str]:
    """Give the names of a transformer's columns. An mcRBM's say the kind of each unit."""
    if not hasattr(estimator, "parameters_"):
        return list(estimator.get_feature_names_out())
    units = {"covariance": estimator.parameters_.b_c, "mean": estimator.parameters_.b_m}
    return [f"{kind}_{j + 1}" for kind, b in units.items() for j in range(len(b))]


def estimators(model: Any) -> list[Any]:
    """Give the parts of a model, from the table's side on."""
    if isinstance(model, Pipeline):
        return [step for _, step in model.steps]
    parts = (
        getattr(model, name, None) for name in ("encoder", "rbm", "gp")
    )  # of a command's model
    return [part for part in parts if part is not None] or [model]


def _split(model: Any, notation: Notation) -> tuple[Encode, Any]:
    """Give a model's last estimator, and what takes a frame to that estimator's input."""
    steps = estimators(model)
    first, last = steps[0], steps[-1]

    def encode(frame: pd.DataFrame) -> Any:
        if first is last and isinstance(first, TableEncoder):
            return frame
        if isinstance(first, GPEstimator) and first.encoder_ is not None:
            columns = reporting.examples_of(first).columns
            return Parsed(columns.parse(named_as(first, frame, list(columns.names)), notation))
        if isinstance(first, TableEncoder):
            X, middle = encoding_of(first).expand(parse(first, frame, notation)), steps[1:-1]
            if hasattr(steps[1], "feature_names_in_"):
                X = pd.DataFrame(X, columns=steps[1].feature_names_in_)
        else:
            X, middle = _plain(frame, first, notation), steps[:-1]
        for step in middle:
            X = step.transform(X)
        return X

    return encode, last


def _plain(frame: pd.DataFrame, estimator: Any, notation: Notation) -> Any:
    """Give the numbers that an estimator from Python was fitted on: by name if it knows names."""
    if not hasattr(estimator, "n_features_in_"):
        raise ValueError("This model has not been fitted on a table. Fit it, and save it again.")
    names = getattr(estimator, "feature_names_in_", None)
    if names is not None:
        frame = frame[find_columns(names, frame)]
    elif frame.shape[1] != estimator.n_features_in_:
        raise ValueError(
            f"The model takes {counted(estimator.n_features_in_, 'column')} by position, and the "
            f"table has {frame.shape[1]:,}. Give just those, in their order."
        )
    dates = [j for j, kind in time_columns(estimator).items() if kind == "date"]
    if dates:
        frame, notation = frame.copy(), settle(frame, notation)
        for j in dates:
            frame.isetitem(j, days(frame.iloc[:, j], notation))
    X = as_numbers(frame, notation)
    takes_gaps = get_tags(estimator).input_tags.allow_nan
    for (_, cells), values in () if takes_gaps else zip(frame.items(), X.T, strict=True):
        refuse(cells, np.isnan(values), "but this model takes no gaps. Fill it in.")
    return X if names is None else pd.DataFrame(X, columns=names)
