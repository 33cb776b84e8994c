"""Checks of the arguments that every estimator shares, with errors that name the remedy."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def generator(random_state: Any) -> np.random.Generator:
    """Turn a ``random_state`` argument (None, a seed or either NumPy generator) into draws."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1, size=4))


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a value that is not one of the choices."""
    if not (value is None or np.isscalar(value)) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is not known. Choose one of {listed}.")


def check_count(name: str, value: Any, least: int = 1, also: Collection[Any] = ()) -> None:
    """Refuse a value that is neither an integer of at least `least` nor one of `also`."""
    if isinstance(value, str | None) and value in also:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        others = "".join(f", or {other!r}" for other in also)
        raise ValueError(f"{name}={value!r} must be an integer of at least {least}{others}.")


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, closed: bool = False
) -> None:
    """Refuse a value that is not a finite number between the bounds, which count if `closed`."""
    number = float(value) if isinstance(value, Real) else math.nan
    if not (math.isfinite(number) and (low <= number <= high if closed else low < number < high)):
        left, right = "[]" if closed else "()"
        raise ValueError(f"{name}={value!r} must be a finite number in {left}{low}, {high}{right}.")
