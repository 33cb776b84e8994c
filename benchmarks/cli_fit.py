"""The time from a CSV file to a model file, beside the same fit in Python.

python -m benchmarks.cli_fit --data DIR
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from phimap import GPRegressor, TableEncoder, load


def run_python(code: str, *arguments: object) -> tuple[float, float, str]:
    """Give a new interpreter's seconds, its peak gigabytes and its messages."""
    start, command = time.perf_counter(), [sys.executable, "-c", code, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        said = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(said)
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e9, said


def run_command(*arguments: object) -> tuple[float, float, str]:
    """Do so for a phimap command."""
    return run_python("from phimap.cli import app; app()", *arguments)


def one_row(path: Path, row: pd.DataFrame) -> float:
    """Give the seconds for a row's prediction, interval and novelty, from a loaded model."""
    model = load(path)
    names = ["predict", "predict_interval", "novelty"]  # what an older commit needs
    calls = [
        getattr(model, n) for n in (["predict_table"] if hasattr(model, "predict_table") else names)
    ]
    return np.median(timeit.repeat(lambda: [call(row) for call in calls], number=1, repeat=50))


def main(argv: list[str] | None = None) -> None:
    """Print the medians over some seeds. Start-up is the command's time on a table of five rows."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-run", action="store_true", help="also with nothing compiled")
    options = parser.parse_args(argv)
    path, target = options.data / "tables" / "housing.csv", "median_house_value"
    table = pd.read_csv(path)
    X, y = TableEncoder().fit_transform(table.drop(columns=target)), table[target]
    GPRegressor().fit(X[:3100], y[:3100])
    times = []
    with tempfile.TemporaryDirectory() as folder:
        table.head().to_csv(tiny := Path(folder, "tiny.csv"), index=False)
        for seed in range(options.seeds):
            start = time.perf_counter()
            GPRegressor(random_state=seed).fit(X, y)
            python = time.perf_counter() - start
            rest = "--target", target, "-o", Path(folder, "model"), "--seed", seed
            times.append([python, *(run_command("fit", file, *rest)[0] for file in (tiny, path))])
        print(f"One row {1e3 * one_row(Path(folder, 'model'), table[:1]):.1f} ms")
        if options.first_run:
            for file in tiny, path:
                with patch.dict(os.environ, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder)):
                    print(
                        f"The first run on {file.name} {run_command('fit', file, *rest)[0]:.1f} s"
                    )
    python, start_up, command = np.median(times, axis=0)
    print(
        f"Python {python:.2f} s, command {command:.2f} s, start-up {start_up:.2f} s: "
        f"{(command - start_up) / python:.2f} times Python's time"
    )


if __name__ == "__main__":
    main()
