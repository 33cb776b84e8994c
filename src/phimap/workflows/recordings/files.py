"""The files of a command, as tables by name: signals become tables of their epochs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from phimap.compute.engine import Engine
from phimap.workflows.recordings.edf import is_edf
from phimap.workflows.recordings.signals import ONSET, TIME, Signals


def by_name(paths: Sequence[Path]) -> dict[str, Path]:
    """Give each file the shortest name that tells it apart, and refuse a mix of kinds."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("A file is named twice. Name each once.")
    if len(set(map(is_edf, paths))) > 1:
        raise ValueError(
            "Some files are signals and some are tables. A file of stages needs --scores."
        )
    names = [path.name for path in paths]
    return dict(
        zip(names if len(set(names)) == len(names) else map(str, paths), paths, strict=True)
    )


def epochs_of(
    paths: dict[str, Path], signals: Signals, engine: Engine, *, may_drop: bool = False
) -> tuple[Signals, dict[str, pd.DataFrame]]:
    """Give each file's table, in which an epoch that is bad in one channel is blank in all."""
    tables = {name: signals.table(path, engine) for name, path in paths.items()}
    if may_drop:
        signals = signals.without_dead(list(tables.values()))
    for name, table in tables.items():
        powers = table[signals.columns()]
        tables[name] = table[[ONSET, TIME]].join(powers.dropna())
    return signals, tables
