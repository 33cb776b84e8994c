"""Plain values and records as a JSON tree with arrays beside it, and back. No class is named."""

import datetime
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_ARRAY_KINDS = "biufUSMm"
_TIMES: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


@dataclass(frozen=True)
class Record:
    """An object as a file holds it: the name of its kind, and its parts by name."""

    kind: str
    parts: dict[str, Any]


def encode(root: Any, as_record: Callable[[Any], Record | None]) -> tuple[Any, list[np.ndarray]]:
    """Give the tree, and the arrays that it refers to by number. A shared array comes once."""
    arrays: dict[int, tuple[int, np.ndarray]] = {}

    def walk(value: Any) -> Any:
        if record := as_record(value):
            return {"kind": record.kind, "parts": {k: walk(v) for k, v in record.parts.items()}}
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


def decode(tree: Any, arrays: list[np.ndarray]) -> Any:
    """Undo `encode`, as far as the records."""
    match tree:
        case None | str() | int() | float():
            return tree
        case list():
            return [decode(item, arrays) for item in tree]
        case {"kind": str(kind), "parts": dict(parts)}:
            return Record(kind, {name: decode(part, arrays) for name, part in parts.items()})
        case {"array": int(number)} if arrays[number].dtype.kind in _ARRAY_KINDS:
            return arrays[number].astype(arrays[number].dtype.newbyteorder("="), copy=False)
        case {"scalar": array}:
            return decode(array, arrays)[()]
        case {"objects": list(items), "shape": list(shape)}:
            return np.fromiter(decode(items, arrays), object).reshape(shape)
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decode(items, arrays))
        case {"dict": list(pairs)}:
            return dict(decode(pairs, arrays))
        case {"iso": str(text), "of": str(name)}:
            return _TIMES[name].fromisoformat(text)
    raise ValueError(f"unknown entry {tree!r}")


def map_records(function: Callable[[Record], Any], value: Any) -> Any:
    """Apply a function to the outermost records within a decoded value."""
    if isinstance(value, Record):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)(map_records(function, item) for item in value)
    if isinstance(value, dict):
        return {key: map_records(function, item) for key, item in value.items()}
    return value
