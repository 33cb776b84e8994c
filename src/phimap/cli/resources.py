"""Turning --device, --jobs, --memory and --scheduler into what the estimators take."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from phimap.compute.engine import Engine
from phimap.storage import load
from phimap.workflows.applying import estimators


def settings(device: str, jobs: int | None, memory: str) -> dict[str, Any]:
    """Check the resources before any work. Progress is shown on a terminal only."""
    given = {"device": device, "n_jobs": jobs, "memory": memory, "verbose": sys.stderr.isatty()}
    Engine.of(SimpleNamespace(**given))
    return given


def opened(path: Path, device: str, jobs: int | None, memory: str) -> Any:
    """Load a model, to run with these resources."""
    given, model = settings(device, jobs, memory) | {"verbose": False}, load(path)
    for estimator in estimators(model):
        if hasattr(estimator, "get_params"):
            own = estimator.get_params(deep=False)
            estimator.set_params(**{name: value for name, value in given.items() if name in own})
    return model


@contextmanager
def cluster(address: str) -> Iterator[None]:
    """Make the Dask scheduler at an address the active one."""
    try:
        from distributed import Client
    except ImportError:
        raise ImportError(
            "--scheduler needs the extra phimap[dask]. In phimap's folder: pip install '.[dask]'"
        ) from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {address} ({error}). Check the address, or start one."
        ) from None
    with client:
        if not client.nthreads():
            raise ValueError(f"The scheduler at {address} has no workers. Start at least one.")
        yield
