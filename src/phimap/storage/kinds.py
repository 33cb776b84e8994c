"""The few ways in which objects are taken apart for a model file, and built again."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from phimap.archive.values import Kind
from phimap.compute.backend import has_gpu


def record(cls: Any, *names: str, build: Callable[..., Any] | None = None, **shapes: str) -> Kind:
    """Store the named attributes, and those with a shape, and hand them to the constructor."""
    return Kind(
        cls,
        lambda value: {name: getattr(value, name) for name in (*names, *shapes)},
        build or cls,
        shapes,
    )


def by_arguments(cls: Any) -> Kind:
    """Store an object that is no more than its constructor's arguments."""
    return Kind(cls, lambda value: value.get_params(deep=False), cls)


def estimator(cls: Any) -> Kind:
    """Store the arguments apart from what was learned, so that later ones get their defaults."""

    def parts(value: Any) -> dict[str, Any]:
        arguments = value.get_params(deep=False)
        state = {name: part for name, part in vars(value).items() if name not in arguments}
        return {"arguments": arguments, "state": state}

    def build(arguments: dict[str, Any], state: dict[str, Any]) -> Any:
        if arguments.get("device") == "cuda" and not has_gpu():
            arguments["device"] = "cpu"
        value = cls(**arguments)
        vars(value).update(state)
        return value

    return Kind(cls, parts, build, is_estimator=True)


def whole(cls: Any) -> Kind:
    """Store every field of a dataclass or a named tuple."""
    is_tuple = hasattr(cls, "_fields")
    return record(cls, *(cls._fields if is_tuple else (f.name for f in dataclasses.fields(cls))))


def _generator(state: dict[str, Any]) -> np.random.Generator:
    bits = {cls.__name__: cls for cls in np.random.BitGenerator.__subclasses__()}
    generator = np.random.Generator(bits[state["bit_generator"]]())
    generator.bit_generator.state = state
    return generator


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    random_state = np.random.RandomState(_generator(state).bit_generator)
    random_state.set_state(state)
    return random_state


GENERATOR = Kind(np.random.Generator, lambda rng: {"state": rng.bit_generator.state}, _generator)
RANDOM_STATE = Kind(
    np.random.RandomState, lambda rng: {"state": rng.get_state(legacy=False)}, _random_state
)
