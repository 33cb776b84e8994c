"""Where a job runs: its device, threads, memory and cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from phimap.compute.engine import Engine


def settings(device: str, jobs: int | None, memory: str | int, verbose: bool) -> dict[str, Any]:
    """Give the estimators' arguments, checked before any work."""
    given = {"device": device, "n_jobs": jobs, "memory": memory, "verbose": verbose}
    Engine.of(SimpleNamespace(**given))
    return given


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
