"""The time and memory of MarkovStates on a long recording's memory-mapped codes.

python -m benchmarks.scale_markov --rows 10000000
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.gp_regression import isolated, peak_gigabytes
from phimap import MarkovStates

UNITS, STATES, BOUT, ANIMALS = 21, 8, 50, 10


def true_states(n_rows: int) -> np.ndarray:
    """Give bouts of one length, each in a random state."""
    bouts = np.random.default_rng(0).integers(STATES, size=-(-n_rows // BOUT), dtype=np.int8)
    return bouts.repeat(BOUT)[:n_rows]


def write(path: Path, n_rows: int) -> None:
    """Write noisy codes."""
    rng = np.random.default_rng(1)
    codes = rng.uniform(0.1, 0.9, (STATES, UNITS)).astype(np.float32)[true_states(n_rows)]
    np.save(path, np.float32(rng.random(codes.shape, np.float32) < codes))


def measure(path: Path) -> str:
    """Fit and predict, with groups and times."""
    codes = np.load(path, mmap_mode="r")
    MarkovStates(STATES).fit(np.array(codes[:1000]))
    groups, epochs = np.divmod(np.arange(len(codes), dtype=np.int32), len(codes) // ANIMALS)
    before, start = peak_gigabytes(), time.perf_counter()
    model = MarkovStates(STATES, random_state=0).fit(codes, groups=groups, time=epochs)
    found = model.predict(codes, groups, epochs)
    seconds, peak = time.perf_counter() - start, peak_gigabytes()
    agreement = adjusted_rand_score(true_states(len(codes)), found)
    return f"{seconds:.1f} s, {peak - before:.2f} GB more, adjusted Rand index {agreement:.3f}"


def main(argv: list[str] | None = None) -> None:
    """Print a line for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000_000])
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in parser.parse_args(argv).rows:
            isolated(write, path := Path(folder, "codes.npy"), n_rows)
            print(f"{n_rows:,} rows: {isolated(measure, path)}", flush=True)


if __name__ == "__main__":
    main()
