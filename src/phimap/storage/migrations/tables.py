"""Migrations of the encoder and the models of tables."""

from collections.abc import Callable
from functools import partial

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

FROM_3: dict[str, Callable[[Record], Record]] = {
    "series": partial(with_parts, by_distance=None),
    "by_series": partial(with_parts, shared=None),
    "scores": partial(with_parts, origins=1),
    "notation": partial(with_parts, weeks=False),
}
