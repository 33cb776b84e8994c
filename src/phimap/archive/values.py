"""Python values as a JSON tree with arrays beside it, and back. No code is ever stored or run."""

import datetime
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_ARRAY_KINDS = "biufUSMm"
_TIMES: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


@dataclass(frozen=True)
class Kind:
    """How the objects of one class are taken apart into named values, and built from them."""

    cls: type
    parts: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]
    # Compiled code trusts the shapes of its arrays. Each letter here is a dimension, which must
    # agree among all the parts of an estimator; these arrays are float64.
    shapes: Mapping[str, str] = field(default_factory=dict)
    is_estimator: bool = False


def encode(root: Any, kinds: Mapping[str, Kind]) -> tuple[Any, list[np.ndarray]]:
    """Give the tree, and the arrays that it refers to by number. A shared array comes once."""
    tags = {kind.cls: tag for tag, kind in kinds.items()}
    arrays: dict[int, tuple[int, np.ndarray]] = {}

    def walk(value: Any) -> Any:
        if type(value) in tags:
            parts = kinds[tags[type(value)]].parts(value)
            return {"kind": tags[type(value)], "parts": {k: walk(v) for k, v in parts.items()}}
        if isinstance(value, np.generic):
            return {"scalar": walk(np.asarray(value))}
        if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
            return {"array": arrays.setdefault(id(value), (len(arrays), value))[0]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"objects": walk(list(value.flat)), "shape": list(value.shape)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if type(value) is list:
            return [walk(item) for item in value]
        if type(value) is tuple:
            return {"tuple": walk(list(value))}
        if type(value) is dict:
            return {"dict": [walk(list(pair)) for pair in value.items()]}
        for name, cls in _TIMES.items():
            if isinstance(value, cls):
                return {"iso": value.isoformat(), "of": name}
        raise TypeError(
            f"A model file cannot hold a {type(value).__module__}.{type(value).__qualname__}. It "
            "holds phimap's estimators, pipelines of them and scikit-learn's own kernels. Leave "
            "that part out, or pickle the model."
        )

    return walk(root), [array for _, array in arrays.values()]


def decode(tree: Any, arrays: list[np.ndarray], kinds: Mapping[str, Kind]) -> Any:
    """Undo `encode`."""

    def walk(node: Any, sizes: dict[str, int]) -> Any:
        match node:
            case None | str() | int() | float():
                return node
            case list():
                return [walk(item, sizes) for item in node]
            case {"kind": str(tag), "parts": dict(stored)} if tag in kinds:
                kind, sizes = kinds[tag], {} if kinds[tag].is_estimator else sizes
                parts = {name: walk(part, sizes) for name, part in stored.items()}
                _check_shapes(parts, kind.shapes, sizes)
                return kind.build(**parts)
            case {"array": int(number)} if arrays[number].dtype.kind in _ARRAY_KINDS:
                return arrays[number].astype(arrays[number].dtype.newbyteorder("="), copy=False)
            case {"scalar": array}:
                return walk(array, sizes)[()]
            case {"objects": list(items), "shape": list(shape)}:
                return np.fromiter(walk(items, sizes), object).reshape(shape)
            case {"float": str(text)}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(walk(items, sizes))
            case {"dict": list(pairs)}:
                return dict(walk(pairs, sizes))
            case {"iso": str(text), "of": str(name)}:
                return _TIMES[name].fromisoformat(text)
        raise ValueError(f"unknown entry {node!r}")

    return walk(tree, {})


def _check_shapes(parts: dict[str, Any], shapes: Mapping[str, str], sizes: dict[str, int]) -> None:
    """Capital letters hold through the estimator, and small ones within one object."""
    own: dict[str, int] = {}
    for name, letters in shapes.items():
        array = parts[name]
        if not isinstance(array, np.ndarray) or array.dtype != float or array.ndim != len(letters):
            raise ValueError(f"{name} is not an array of the right type")
        for letter, size in zip(letters, array.shape, strict=True):
            if not 0 < size == (sizes if letter.isupper() else own).setdefault(letter, size):
                raise ValueError(f"{name} has the wrong shape")
