"""An mcRBM's epoch on a memory-mapped sleep study, beside PyTorch autograd on it in memory.

python -m benchmarks.scale_mcrbm --rows 200000 800000 3200000 --peer-rows 800000
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import mcrbm_peers
from benchmarks.gp_regression import isolated, peak_gigabytes
from phimap import McRBM
from phimap.mcrbm.model.pooling import pooling_of

COLUMNS, BATCH = 14, 256


def epoch(path: Path, by_autograd: bool) -> tuple[float, float]:
    """Give the seconds and the peak gigabytes of one epoch, after a short one to warm up."""
    X = np.load(path, mmap_mode="r")
    rbm = McRBM(COLUMNS, n_mean_units=10, batch_size=BATCH, max_iter=1, random_state=0)
    rbm.set_params(recipe="adam", n_leapfrog_steps=mcrbm_peers.N_STEPS)  # the peer's update
    rbm.fit(np.array(X[:1024]))
    if by_autograd:
        weights, rows = rbm.parameters_, np.float32(rbm.preprocess(X))
        mask = pooling_of("local", COLUMNS, COLUMNS)[1]
        mcrbm_peers.pytorch(weights, mask, rows[:1024], BATCH)()
        run = mcrbm_peers.pytorch(weights, mask, rows, BATCH)
    start = time.perf_counter()
    run() if by_autograd else rbm.fit(X)
    return time.perf_counter() - start, peak_gigabytes()


def main(argv: list[str] | None = None) -> None:
    """Print a line for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 800_000, 3_200_000])
    parser.add_argument("--peer-rows", type=int, default=800_000)
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in options.rows:
            isolated(_write, path := Path(folder, "rows.npy"), n_rows)
            seconds, peak = isolated(epoch, path, False)
            line = f"{n_rows:,} rows: {seconds:.2f} s, {peak:.3f} GB"
            if n_rows == options.peer_rows:
                peer, _ = isolated(epoch, path, True)
                line += f"; autograd {peer:.1f} s, {peer / seconds:.1f} times phimap's time"
            print(line, flush=True)


def _write(path: Path, n_rows: int) -> None:
    np.save(path, np.random.default_rng(0).laplace(size=(n_rows, COLUMNS)))


if __name__ == "__main__":
    main()
