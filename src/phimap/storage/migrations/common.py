"""What the migrations of several kinds share."""

from typing import Any

from phimap.storage.tree import Record

_FITTED_BY_SKLEARN = ("n_features_in_", "feature_names_in_", "_sklearn_output_config")


def estimator_from_1(old: Record, attributes: str) -> Record:
    """Version 1 stored an estimator's attributes as it found them, and these were phimap's."""
    own, state = {*attributes.split(), *_FITTED_BY_SKLEARN}, old.parts["state"]
    parts = {
        "arguments": old.parts["arguments"],
        "learned": {name.strip("_"): part for name, part in state.items() if name in own},
        "requests": {},
        "user_attributes": {name: part for name, part in state.items() if name not in own},
    }
    if "n_features_in_" in state:
        parts["learned"]["time_columns"] = {}  # It took dates for plain numbers.
    return Record(old.kind, parts)


def without_underscores(old: Record) -> Record:
    """Version 1 named some parts after private attributes."""
    return Record(old.kind, {name.lstrip("_"): part for name, part in old.parts.items()})


def with_parts(old: Record, **parts: Any) -> Record:
    """Give a record with some parts added or replaced."""
    return Record(old.kind, old.parts | parts)


def with_learned(old: Record, **parts: Any) -> Record:
    """Give a fitted estimator neutral values for what it could not yet learn."""
    learned = old.parts["learned"]
    return with_parts(old, learned=learned | parts) if learned.keys() & {"model", "codes"} else old
