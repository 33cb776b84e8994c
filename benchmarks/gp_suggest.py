"""Bayesian optimisation by `suggest`, beside BoTorch as its tutorials set it up.

python -m benchmarks.gp_suggest --problems branin hartmann --seeds 10

Both start from the same Sobol rows, and fit afresh at each step. Regret is the function's least
value at a measured row, less its minimum. With noise it is the value at the measured row that the
method's last model predicts lowest, since the noisy targets cannot tell which is best.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import qmc

from phimap import GPRegressor, suggest_table

Step = Callable[[np.ndarray, np.ndarray, np.ndarray, bool, int], tuple[np.ndarray, Callable]]


class Problem(NamedTuple):
    """A function to minimise, with the numbers of evaluations at the start and in all."""

    function: Callable[[np.ndarray], np.ndarray]
    bounds: np.ndarray
    minimum: float
    n_first: int
    n_all: int
    noise: float = 0.0


def branin(X: np.ndarray) -> np.ndarray:
    """Branin's function, which has three minima."""
    a, b = X.T
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def hartmann(X: np.ndarray) -> np.ndarray:
    """Hartmann's function of six columns, whose second minimum is 0.12 above its first."""
    rates = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    squares = (X[:, None] - np.divide(centres, 1e4)) ** 2
    return -np.exp(-(rates * squares).sum(axis=2)) @ [1, 1.2, 3, 3.2]


PROBLEMS = {
    "branin": Problem(branin, np.array([[-5.0, 10], [0, 15]]), 0.397887, 5, 30),
    "hartmann": Problem(hartmann, np.array([[0.0, 1]] * 6), -3.322368, 12, 60),
}
PROBLEMS["noisy-branin"] = PROBLEMS["branin"]._replace(noise=2.0)
PROBLEMS["noisy-hartmann"] = PROBLEMS["hartmann"]._replace(noise=0.1)


def phimap(X: np.ndarray, y: np.ndarray, bounds: np.ndarray, noisy: bool, seed: int) -> tuple:
    """Give the next row and the model's mean, with default arguments."""
    gp = GPRegressor(random_state=seed).fit(X, y)
    return gp.suggest(bounds, random_state=seed), gp.predict


def table(X: np.ndarray, y: np.ndarray, bounds: np.ndarray, noisy: bool, seed: int) -> tuple:
    """Do so by `suggest_table`. It returns no model, so a default fit gives the mean."""
    runs = pd.DataFrame(X).add_prefix("x")
    bound = dict(zip(runs, map(tuple, bounds), strict=True))
    row = suggest_table(runs.assign(y=y), "y", bound=bound, seed=seed)[runs.columns]
    return row.to_numpy(), lambda Q: GPRegressor(random_state=seed).fit(X, y).predict(Q)


def botorch(X: np.ndarray, y: np.ndarray, bounds: np.ndarray, noisy: bool, seed: int) -> tuple:
    """Do so by SingleTaskGP and log expected improvement, from 10 of 512 starts."""
    import torch
    from botorch.acquisition import LogExpectedImprovement, qLogNoisyExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.models.transforms import Normalize
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    rows, gains, box = torch.tensor(X), torch.tensor(-y[:, None]), torch.tensor(bounds.T)
    with warnings.catch_warnings(action="ignore"):
        gp = SingleTaskGP(rows, gains, input_transform=Normalize(len(bounds), bounds=box))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(gp.likelihood, gp))
        if noisy:
            acquisition = qLogNoisyExpectedImprovement(gp, rows)
        else:
            acquisition = LogExpectedImprovement(gp, gains.max())
        row, _ = optimize_acqf(acquisition, box, q=1, num_restarts=10, raw_samples=512)
    return row.numpy(), lambda Q: -gp.posterior(torch.tensor(Q)).mean.detach().numpy()[:, 0]


METHODS: dict[str, Step] = {"phimap": phimap, "table": table, "botorch": botorch}


def optimise(problem: Problem, step: Step, seed: int) -> tuple[float, float]:
    """Give one run's regret, and its median processor seconds a step."""
    rng, bounds, seconds = np.random.default_rng(seed), problem.bounds, []
    noise = problem.noise * rng.normal(size=problem.n_all)
    X = qmc.scale(qmc.Sobol(len(bounds), rng=rng).random(16)[: problem.n_first], *bounds.T)
    while True:
        f, start = problem.function(X), time.process_time()
        row, mean = step(X, f + noise[: len(X)], bounds, problem.noise > 0, 100 * seed + len(X))
        seconds.append(time.process_time() - start)
        if len(X) == problem.n_all:
            best = f[mean(X).argmin()] if problem.noise else f.min()
            return best - problem.minimum, float(np.median(seconds))
        X = np.vstack([X, row])


def main(argv: list[str] | None = None) -> None:
    """Print a line for each problem and method."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args(argv)
    for name in options.problems:
        for method in options.methods:
            runs = [optimise(PROBLEMS[name], METHODS[method], s) for s in range(options.seeds)]
            (regrets, _), (regret, seconds) = np.transpose(runs), np.median(runs, axis=0)
            each = " ".join(f"{value:.2g}" for value in regrets)
            print(f"{name} {method}: regret {regret:.2g} ({each}), {seconds:.3f} s", flush=True)


if __name__ == "__main__":
    main()
