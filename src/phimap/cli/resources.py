"""Turning --device, --jobs and --memory into what the estimators take."""

import sys
from pathlib import Path
from typing import Any

from phimap.storage import load
from phimap.tables.options import ReadOptions
from phimap.tables.readers.files import reader
from phimap.workflows import resources
from phimap.workflows.applying import estimators, expecting


def settings(device: str, jobs: int | None, memory: str) -> dict[str, Any]:
    """Check the resources before any work. Progress is shown on a terminal only."""
    return resources.settings(device, jobs, memory, sys.stderr.isatty())


def opened(path: Path, device: str, jobs: int | None, memory: str) -> Any:
    """Load a model, to run with these resources."""
    given, model = resources.settings(device, jobs, memory, False), load(path)
    for estimator in estimators(model):
        if hasattr(estimator, "get_params"):
            own = estimator.get_params(deep=False)
            estimator.set_params(**{name: value for name, value in given.items() if name in own})
    return model


def chunks_for(model: Any, table: Path, reading: ReadOptions) -> Any:
    """Give what reads a table for a model of ``fit-rbm``, as often as it is called."""
    also = list(getattr(model, "_sequence", {}).values())
    return reader(table, expecting(model, reading), also)
