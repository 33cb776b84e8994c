"""Run the GPU's tests, then time the GPU beside all the cores, GPyTorch and autograd.

python -m benchmarks.gpu --data DIR

A time is a fit and a prediction with deviations, from arrays in main memory to arrays in main
memory. Each method first runs once on a few thousand rows, to load its libraries.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from joblib import cpu_count

from benchmarks import mcrbm_update
from benchmarks.gp_data import LARGE, Split, splits
from benchmarks.gp_regression import measure, summary
from benchmarks.gp_scaling import friedman

TESTS = ["tests/compute/test_tensors.py", "tests/mcrbm/test_devices.py"]


def time_gp(name: str, split: Split, device: str, n_seeds: int) -> None:
    """Print phimap on the device over some seeds, then each peer once with its ratio."""
    runs = {
        "phimap, GPU": ("phimap", device, n_seeds),
        "phimap, all cores": ("phimap", "cpu", 1),
        "GPyTorch's SGPR, GPU": ("sgpr", device if device == "cuda" else "cpu", 1),
    }
    few, seconds = Split(split.X[:4000], split.y[:4000], split.X_test[:5], split.y_test[:5]), []
    for label, (method, where, seeds) in runs.items():
        measure(method, few, 0, {"device": where})
        results = [measure(method, split, seed, {"device": where}) for seed in range(seeds)]
        seconds.append(np.median([result["seconds"] for result in results]))
        print(f"{name} {label}: {summary(results)}; {seconds[-1] / seconds[0]:.1f}×", flush=True)


def time_mcrbm(size: str, device: str) -> None:
    """Print the milliseconds of an update, with their ratio to phimap's on the device."""
    on_gpu = mcrbm_update.measure(size, "local", ["phimap", "pytorch"], 5, device=device)
    on_cpu = mcrbm_update.measure(size, "local", ["phimap"], 5, device="cpu")
    times = {
        "phimap, GPU": on_gpu["phimap"],
        "phimap, all cores": on_cpu["phimap"],
        "autograd, GPU": on_gpu["pytorch"],
    }
    for label, each in times.items():
        print(f"mcRBM {size} {label}: {each:.3f} ms; {each / on_gpu['phimap']:.1f}×", flush=True)


def main(argv: list[str] | None = None) -> None:
    """Print a line for each problem and method, unless a test fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="*", choices=LARGE, default=["kin40k", "protein"])
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000])
    parser.add_argument("--mcrbm", nargs="*", choices=mcrbm_update.SIZES, default=["2010"])
    parser.add_argument("--tests", nargs="*", default=TESTS)
    parser.add_argument("--seeds", type=int, default=3, help="for phimap on the GPU")
    parser.add_argument("--device", default="cuda", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.device == "cuda":
        if not torch.cuda.is_available():
            parser.error("PyTorch sees no CUDA device.")
        print(f"{torch.cuda.get_device_name()}, {cpu_count()} cores, PyTorch {torch.__version__}")
    if options.tests:
        command = [sys.executable, "-m", "pytest", "-q", "-k", options.device, *options.tests]
        subprocess.run(command, cwd=Path(__file__).parents[1], check=True)

    for name in options.sets:
        time_gp(name, next(splits(options.data, name)), options.device, options.seeds)
    for n_rows in options.rows:
        time_gp(f"{n_rows:,} rows", friedman(n_rows), options.device, options.seeds)
    for size in options.mcrbm:
        time_mcrbm(size, options.device)


if __name__ == "__main__":
    main()
