"""Migrations of the encoder and the models of tables."""

from collections.abc import Callable
from functools import partial
from typing import Any

from phimap.storage.migrations.common import estimator_from_1, with_parts
from phimap.storage.tree import Record


def _encoder(old: Record) -> Record:
    new = estimator_from_1(old, "_columns _notation summary_")
    if "columns" in (learned := new.parts["learned"]):
        parts = {name: learned.pop(name) for name in ("columns", "notation", "summary")}
        learned["encoding"] = Record("encoding", parts)
    return new


def _held_out(old: Record) -> Record:
    parts = dict(old.parts)
    parts["snapshot"] = parts.pop("mark")
    return Record(old.kind, parts | {"exposure": None, "rows": None})


def _scores(old: Record) -> Record:
    return Record(old.kind, old.parts | {"linear": None, "baseline": "baseline"})


def _table_model(old: Record) -> Record:
    parts = dict(old.parts)
    summary = {name: parts.pop(f"_{name}") for name in ("source", "n_rows", "held_out", "latest")}
    summary |= {"warnings": parts.pop("_cautions"), "support": None, "series": None}
    return Record(old.kind, parts | {"exposure": None, "summary": Record("fit_summary", summary)})


FROM_1: dict[str, Callable[[Record], Record]] = {
    "TableEncoder": _encoder,
    "held_out": _held_out,
    "scores": _scores,
    "table_model": _table_model,
}


def _held_out_from_2(old: Record) -> Record:
    parts = dict(old.parts)
    exposure = parts.pop("exposure")
    return Record(old.kind, parts | {"about": {} if exposure is None else {"exposure": exposure}})


FROM_2: dict[str, Callable[[Record], Record]] = {
    "held_out": _held_out_from_2,
    "series": partial(with_parts, zone=None),
    "earlier": partial(with_parts, in_time=True),
    "category": partial(with_parts, unseen_count=0.0),
    "fit_summary": partial(with_parts, known=None, calendars=None, by_series=None),
    "table_model": partial(with_parts, groups=(), error=None),
}


def _table_model_from_3(old: Record) -> Record:
    """Version 3 stored the scored model in place of its answers, and its GP took no tables."""
    parts: dict[str, Any] = old.parts | {"event": None, "weight": None}
    held, support = (parts["summary"].parts[name] for name in ("held_out", "support"))
    own = {"rbm": parts.pop("rbm"), "examples": support and support.parts.pop("examples")}
    own["scored"] = held and held.parts.pop("snapshot").parts
    return Record("earlier_table_model", own | {"model": Record(old.kind, parts)})


FROM_3: dict[str, Callable[[Record], Record]] = {
    "table_model": _table_model_from_3,
    "held_out": partial(with_parts, said={}, is_forecast=False),
    "fit_summary": partial(with_parts, labels=None),
    "quantity": partial(with_parts, words=()),
    "category": partial(with_parts, n_coded=0, is_ordered=False),
    "series": partial(with_parts, by_distance=None),
    "by_series": partial(with_parts, shared=None),
    "scores": partial(with_parts, origins=1),
    "notation": partial(with_parts, weeks=False),
}
