"""Migrations of the encoder and the models of tables."""

from collections.abc import Callable

from phimap.storage.migrations.common import estimator_from_1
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
