"""Migrations of the GPs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from phimap.storage.migrations.common import estimator_from_1, with_learned, with_parts
from phimap.storage.migrations.features import no_parts
from phimap.storage.tree import Record

_GP = """_model _tuned_under _is_flat features_ coef_ kernel_ length_scale_ signal_variance_
    noise_variance_ prior_mean_ log_marginal_likelihood_value_ choices_"""


def _estimator(attributes: str, old: Record) -> Record:
    new = estimator_from_1(old, f"{_GP} {attributes}")
    if (learned := new.parts["learned"]).pop("tuned_under", None):
        learned["given"] = _given(new.parts["arguments"], learned)
        if old.kind == "GPRegressor":
            learned |= {"added_variance": 0.0, "has_exposure": False, "likelihood": "normal"}
            learned |= {"horizon": None, "periods": np.empty(0)}
    return new


def _given(arguments: dict[str, Any], learned: dict[str, Any]) -> Record:
    """Version 1 kept only a hash of what was given. The fitted values tell what that was."""
    candidate = learned["model"].parts["settings"].parts["candidate"].parts
    parameters = candidate["parameters"]
    features = arguments["features"]
    kernel = arguments["kernel"]
    is_named = isinstance(candidate["kernel"], str)
    if not is_named or kernel != "auto" or features == "taylor" or isinstance(features, Record):
        kernel = candidate["kernel"]

    def value(name: str, is_given: bool) -> Any:
        return np.atleast_1d(learned[name]) if is_given else None

    def is_fixed(name: str) -> bool:
        return name in parameters and (parameters[name].parts["ties"] < 0).all()

    noise = value("noise_variance", is_fixed("noise"))
    parts = {
        "kernel": kernel,
        "length_scale": value("length_scale", is_fixed("stretch")),
        "signal_variance": arguments["signal_variance"],
        "noise_variance": None if noise is None else noise[0],
        "prior_mean": value("prior_mean", arguments.get("prior_mean") is not None),
        "white": _white_term(arguments["kernel"]),
        "trend": "auto",
        "likelihood": "normal",
        "time": None,
        "periods": None,
        "is_date": False,
    }
    return Record("given", parts)


def _white_term(kernel: Any) -> Record | None:
    if isinstance(kernel, Record) and kernel.kind == "sklearn.Sum":
        return _white_term(kernel.parts["k1"]) or _white_term(kernel.parts["k2"])
    return kernel if isinstance(kernel, Record) and kernel.kind == "sklearn.WhiteKernel" else None


def _candidate(old: Record) -> Record:
    """Version 1 had one vector: the noise, then each term's weight and inverse length scales."""
    parts = dict(old.parts)
    theta, (low, high), ties = parts.pop("theta"), parts.pop("bounds").T, parts.pop("ties")
    places = {"noise": np.array(0), "theta": np.arange(1, len(theta))}
    if isinstance(parts["kernel"], str):
        inputs = parts["inputs"].parts
        added = 0 if inputs["directions"] is None else inputs["directions"].shape[1]
        terms = places.pop("theta").reshape(-1, 1 + len(inputs["scaling"].parts["scale"]) + added)
        places |= {"weights": terms[:, 0], "stretch": terms[:, 1:]}
    arrays = {"log": theta, "low": low, "high": high, "ties": ties}
    parts["parameters"] = {
        name: Record("parameter", {key: np.array(array[at]) for key, array in arrays.items()})
        for name, at in places.items()
    }
    return Record(old.kind, parts)


def _settings(old: Record) -> Record:
    return with_parts(old, parts=no_parts(), likelihood=Record("normal", {}), draws=())


def _link(old: Record) -> Record:
    """Version 1 had no terms in the errors of the nearest rows."""
    added = {"coefficients": np.pad(old.parts["coefficients"], (0, 2)), "least": 0.02}
    return with_parts(_renamed("link", old, reach="high"), precision=0.02, **added)


def _model(old: Record) -> Record:
    """Version 1 stored a posterior. What settles one is the rows and their evidence."""
    parts = dict(old.parts)
    posterior = parts.pop("posterior")
    rows, weights = posterior.parts.get("rows"), posterior.parts.get("weights")
    if posterior.kind != "local_posterior":
        rows = Record("row_store", {"parts": () if rows is None else (rows,), "indexes": None})
    evidence = weights and weights.parts["evidence"]
    return Record(old.kind, parts | {"rows": rows, "evidence": evidence, "cells": None})


def _renamed(kind: str, old: Record, **names: str) -> Record:
    return Record(kind, {names.get(name, name): part for name, part in old.parts.items()})


FROM_1: dict[str, Callable[[Record], Record]] = {
    "GPRegressor": partial(_estimator, "_calibration outliers_"),
    "GPClassifier": partial(_estimator, "classes_ _link"),
    "candidate": _candidate,
    "model": _model,
    "kept": partial(_renamed, "row_store"),
    "mark": partial(_renamed, "snapshot"),
    "calibration": partial(_renamed, "calibration", least="low", reach="high"),
    "link": _link,
    "input_map": partial(with_parts, carried=None, time=None, cycles=()),
    "settings": _settings,
}


def _kernel_from_2(old: Record) -> Record:
    """Version 2 had one kind of kernel for all terms."""
    parts = dict(old.parts)
    return Record(old.kind, {"names": (parts.pop("name"),) * len(parts["weights"])} | parts)


def _given_from_2(old: Record) -> Record:
    """Version 2 noted that two classes have no noise as if the user had said so."""
    old = with_parts(old, zone=None, is_grouped=False)
    return with_parts(old, noise_variance=None) if old.parts["likelihood"] == "bernoulli" else old


FROM_2: dict[str, Callable[[Record], Record]] = {
    "stationary": _kernel_from_2,
    "given": _given_from_2,
    "GPClassifier": partial(with_learned, blend=None),
    "GPRegressor": partial(with_learned, smearing=None, correlation=None, known_factor=1.0),
    # Its links were exponential throughout. `earlier` bends them once the model can predict.
    "counts": partial(with_parts, knee=np.inf),
    "lognormal": partial(with_parts, least=0.0, knee=(np.inf,)),
    "input_map": partial(with_parts, zone=None, grouping=None),
    "settings": partial(with_parts, effects=None, population=None),
    "model": partial(with_parts, catalogue=None),
    "draw": partial(with_parts, effects=None),
}


def _settings_from_3(old: Record) -> Record:
    """Version 3 also stored the tuner's own record, from which a warm start resumed."""
    parts = {name: part for name, part in old.parts.items() if name != "candidate"}
    return Record(old.kind, parts | {"horizon": None})


def _model_from_3(old: Record) -> Record:
    """Up to version 3 a model said whether its farthest neighbours fade. Now they always do."""
    return Record(old.kind, {name: part for name, part in old.parts.items() if name != "fade"})


def _without_examples(old: Record) -> Record:
    return Record("earlier_gp", {"gp": old}) if "model" in old.parts["learned"] else old


FROM_3: dict[str, Callable[[Record], Record]] = {
    "settings": _settings_from_3,
    "model": _model_from_3,
    "input_map": partial(with_parts, ranks=None, place=None),
    "given": partial(with_parts, horizon=None, holidays=None, crossed=(), place=None),
    "grouping": partial(with_parts, crossed=()),
    "GPRegressor": lambda old: _without_examples(
        with_learned(old, growing=None, gap_variances=None)
    ),
    "GPClassifier": _without_examples,
    "population": partial(with_parts, widens=False),
}
