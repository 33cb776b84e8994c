"""Campaigns of ten batches of four on a grid of reactions, from no runs, by `suggest_table`.

python -m benchmarks.gp_campaigns --table experiments/arylation.csv.gz --seeds 10

The table has every reaction's settings, ``yield`` and ``cost``. BoTorch starts from the same first
design, and goes on as its tutorial on several objectives does, with one column for each category.
The hypervolume is a share of the whole table's, from no yield at the highest cost.
"""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from phimap import suggest_table

RESULTS, BATCH, MOST_COST = ["yield", "cost"], 4, 0.05
TASKS = {
    "yield": {"target": "yield:max", "drop": "cost"},
    "limit": {"target": "yield:max", "limit": {"cost": (None, MOST_COST)}},
    "front": {"target": ["yield:max", "cost:min"]},
}


def phimap(table: pd.DataFrame, done: list[int], task: str, seed: int) -> list[int]:
    """Give the next batch's places in the table."""
    offered = table.drop(columns=RESULTS)
    rows = suggest_table(table.loc[done], candidates=offered, n=BATCH, seed=seed, **TASKS[task])
    return rows.index.tolist()


def random(table: pd.DataFrame, done: list[int], task: str, seed: int) -> list[int]:
    """Pick them blindly."""
    return table.drop(done).sample(BATCH, random_state=seed).index.tolist()


def botorch(table: pd.DataFrame, done: list[int], task: str, seed: int) -> list[int]:
    """Choose them by a SingleTaskGP for each aim, and qLogNEHVI."""
    import torch
    from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import ModelListGP, SingleTaskGP
    from botorch.optim import optimize_acqf_discrete
    from botorch.sampling import SobolQMCNormalSampler
    from gpytorch.mlls import SumMarginalLogLikelihood

    if not done:
        return phimap(table, done, task, seed)
    torch.manual_seed(seed)
    inputs = pd.get_dummies(table.drop(columns=RESULTS), dtype=float)
    X = torch.tensor(((inputs - inputs.min()) / np.ptp(inputs, axis=0)).to_numpy())
    Y = torch.tensor(table[RESULTS].to_numpy() * [1, -1])
    with warnings.catch_warnings(action="ignore"):
        gp = ModelListGP(*(SingleTaskGP(X[done], Y[done, j : j + 1]) for j in range(2)))
        fit_gpytorch_mll(SumMarginalLogLikelihood(gp.likelihood, gp))
        sampler = SobolQMCNormalSampler(torch.Size([128]))
        acquisition = qLogNoisyExpectedHypervolumeImprovement(
            gp, [0, -table.cost.max()], X[done], sampler, prune_baseline=True
        )
        rows, _ = optimize_acqf_discrete(acquisition, BATCH, X[table.index.difference(done)])
    return torch.cdist(rows, X).argmin(dim=1).tolist()


METHODS = {"phimap": phimap, "random": random, "botorch": botorch}


def hypervolume(runs: pd.DataFrame, highest_cost: float) -> float:
    """Give the area that some runs dominate."""
    runs = runs.sort_values("cost")
    return float(runs["yield"].cummax() @ np.diff(runs.cost, append=highest_cost))


def campaign(table: pd.DataFrame, task: str, step: Callable, seed: int, rounds: int) -> tuple:
    """Give a campaign's score, and its processor seconds a batch."""
    done, start = [], time.process_time()
    for k in range(rounds):
        done += step(table, done, task, 100 * seed + k)
    runs, seconds = table.loc[done], (time.process_time() - start) / rounds
    if task == "front":
        return hypervolume(runs, table.cost.max()) / hypervolume(table, table.cost.max()), seconds
    return (runs["yield"] * ((runs.cost <= MOST_COST) | (task == "yield"))).max(), seconds


def main(argv: list[str] | None = None) -> None:
    """Print a line for each task and method."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args(argv)
    table = pd.read_csv(options.table)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for task in options.tasks:
        for method in (m for m in options.methods if m != "botorch" or task == "front"):
            runs = [campaign(table, task, METHODS[method], s, options.rounds) for s in seeds]
            (scores, _), (score, seconds) = np.transpose(runs), np.mean(runs, axis=0)
            each = " ".join(f"{value:.3g}" for value in scores)
            print(f"{task} {method}: {score:.4g} ({each}), {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    main()
