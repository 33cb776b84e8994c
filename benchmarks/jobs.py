"""The command line of a benchmark whose jobs each take the folder of data."""

import argparse
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path


def run_jobs(jobs: Sequence[Callable[[Path], None]], about: str, argv: list[str] | None) -> None:
    """Run those that are asked for by their names, or else all."""
    by_name = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--jobs", nargs="+", choices=by_name, default=list(by_name))
    options = parser.parse_args(argv)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for name in options.jobs:
            by_name[name](options.data)
