"""What ties a kind of record to the class that holds it today."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import config_context

from phimap.compute.backend import has_gpu
from phimap.storage.tree import Record, map_records

_FITTED_BY_SKLEARN = {
    "n_features_in": "n_features_in_",
    "feature_names_in": "feature_names_in_",
    "sklearn_output_config": "_sklearn_output_config",
    "time_columns": "_time_columns",
}


@dataclass(frozen=True)
class Schema:
    """How the objects of one class are taken apart into named values, and built from them."""

    cls: type
    parts: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]
    # Compiled code trusts the shapes of its arrays, so these parts are checked to be float64.
    # Each letter is a dimension: a small one agrees within the record, a capital one within the
    # nearest record around it that has `own_sizes`.
    shapes: Mapping[str, str] = field(default_factory=dict)
    own_sizes: bool = False


def record(
    cls: Any,
    *names: str,
    attributes: Mapping[str, str] | None = None,
    build: Callable[..., Any] | None = None,
    own_sizes: bool = False,
    **shapes: str,
) -> Schema:
    """Describe a record by the names of its parts, with the shapes of those that are arrays.

    `attributes` gives the class's name for a part where it is not the file's.
    """
    own = {name: name for name in (*names, *shapes)} | dict(attributes or {})
    return Schema(
        cls,
        lambda value: {name: getattr(value, attribute) for name, attribute in own.items()},
        lambda **parts: (build or cls)(**{own[name]: part for name, part in parts.items()}),
        shapes,
        own_sizes,
    )


def estimator(cls: Any, **attributes: str) -> Schema:
    """Describe an estimator by the names of what it learns, each with the attribute that holds it.

    Its arguments are stored under their public names, so one that a file lacks gets its default.
    """
    attributes = _FITTED_BY_SKLEARN | attributes

    def parts(value: Any) -> dict[str, Any]:
        arguments, state = value.get_params(deep=False), vars(value)
        known = {*arguments, *attributes.values(), "_metadata_request"}
        return {
            "arguments": arguments,
            "learned": {name: state[own] for name, own in attributes.items() if own in state},
            "requests": _requests(value) if "_metadata_request" in state else {},
            "user_attributes": {name: part for name, part in state.items() if name not in known},
        }

    def build(arguments: dict, learned: dict, requests: dict, user_attributes: dict) -> Any:
        if arguments.get("device") == "cuda" and not has_gpu():
            arguments["device"] = "cpu"
        value = cls(**arguments)
        vars(value).update(user_attributes | {attributes[k]: part for k, part in learned.items()})
        with config_context(enable_metadata_routing=True):
            for method, aliases in requests.items():
                getattr(value, f"set_{method}_request")(**aliases)
        return value

    return Schema(cls, parts, build, own_sizes=True)


def _requests(value: Any) -> dict[str, dict]:
    """Give what ``set_fit_request`` and its like were told."""
    routing = value.get_metadata_routing()
    setters = (name for name in dir(value) if name.startswith("set_") and name.endswith("_request"))
    methods = (name.removeprefix("set_").removesuffix("_request") for name in setters)
    return {method: dict(getattr(routing, method).requests) for method in methods}


def build(value: Any, schema_of: Callable[[str], Schema], sizes: dict[str, int]) -> Any:
    """Turn the records within a value into objects."""

    def one(stored: Record) -> Any:
        schema = schema_of(stored.kind)
        scope = {} if schema.own_sizes else sizes
        parts = build(stored.parts, schema_of, scope)
        _check_shapes(parts, schema.shapes, scope)
        return schema.build(**parts)

    return map_records(one, value)


def _check_shapes(parts: dict[str, Any], shapes: Mapping[str, str], sizes: dict[str, int]) -> None:
    own: dict[str, int] = {}
    for name, letters in shapes.items():
        array = parts[name]
        if not isinstance(array, np.ndarray) or array.dtype != float or array.ndim != len(letters):
            raise ValueError(f"{name} is not an array of the right type")
        for letter, size in zip(letters, array.shape, strict=True):
            if not 0 < size == (sizes if letter.isupper() else own).setdefault(letter, size):
                raise ValueError(f"{name} has the wrong shape")
