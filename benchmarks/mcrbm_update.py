"""The time of one whole training update, beside the same update in PyTorch and in JAX.

python -m benchmarks.mcrbm_update --sizes 2010 sleep --methods phimap pytorch jax
python -m benchmarks.mcrbm_update --device cuda --methods phimap pytorch
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import mcrbm_peers
from phimap import McRBM
from phimap.mcrbm.model.pooling import POOLINGS, pooling_of

# D, F = N, M, the batch, and the updates in one timed epoch.
SIZES = {
    "2010": (105, 256, 100, 128, 100),
    "sleep": (11, 11, 10, 256, 140),
    "tiny": (3, 4, 2, 8, 2),
}
METHODS = ("phimap", "pytorch", "jax")


def epochs(
    size: str, pooling: str, methods: list[str], device: str = "cpu"
) -> dict[str, Callable[[], object]]:
    """Give each method's epoch, from the same weights and on the same heavy-tailed rows."""
    D, F, M, batch_size, n_updates = SIZES[size]
    rows = np.random.default_rng(0).laplace(0, 0.7, (batch_size * n_updates, D)).astype(np.float32)
    rbm = McRBM(F, n_mean_units=M, pooling=pooling, batch_size=batch_size, whiten=False)
    rbm.set_params(recipe="adam", learning_rate=0.01)
    rbm.set_params(max_iter=0, n_leapfrog_steps=mcrbm_peers.N_STEPS, random_state=0).fit(rows)
    start = rbm.parameters_, pooling_of(pooling, F, F)[1], rows, batch_size
    rbm.set_params(device=device)
    makers = {
        "phimap": lambda: partial(rbm.partial_fit, rows),
        "pytorch": lambda: mcrbm_peers.pytorch(*start, "cuda" if device == "cuda" else "cpu"),
        "jax": lambda: mcrbm_peers.jax(*start),
    }
    return {name: makers[name]() for name in methods}


def measure(
    size: str, pooling: str, methods: list[str], repeats: int, device: str = "cpu"
) -> dict[str, float]:
    """Give each method's median milliseconds an update. They take turns, after a warm-up each.

    Every epoch ends by reading a weight, so a device has finished when the clock stops.
    """
    runs = epochs(size, pooling, methods, device)
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(repeats + 1):
        for name, epoch in runs.items():
            time.sleep(0.05)  # the last method's threads may still be spinning
            start = time.perf_counter()
            epoch()
            seconds[name].append(time.perf_counter() - start)
    return {name: 1000 * np.median(times[1:]) / SIZES[size][-1] for name, times in seconds.items()}


def main(argv: list[str] | None = None) -> None:
    """Print one line for each size, pooling and method."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["2010", "sleep"])
    parser.add_argument("--poolings", nargs="+", choices=POOLINGS[:3], default=["local"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", default="cpu", help="for phimap and PyTorch")
    options = parser.parse_args(argv)
    for size in options.sizes:
        for pooling in options.poolings:
            times = measure(size, pooling, options.methods, options.repeats, options.device)
            for name, milliseconds in times.items():
                ratio = f"{milliseconds / times['phimap']:6.1f}×" if "phimap" in times else ""
                print(f"{size:6}{pooling:9}{name:8}{milliseconds:8.3f} ms {ratio}", flush=True)


if __name__ == "__main__":
    main()
