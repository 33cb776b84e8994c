"""The textbook GP's parameters: the maximum of the likelihood, with no priors."""

from functools import partial

import numpy as np
from scipy.optimize import minimize

from phimap.gp.tuning.objective import Objective

_WHOLE_UP_TO = 1000  # So few rows are one block, and their likelihood is the exact one.
_N_BLOCKS, _BLOCK = 16, 256
_SHORTER = np.log([1, 4, 16])  # The search starts from the likeliest of these shared scales.


def maximise(objective: Objective, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Run L-BFGS on fixed blocks, which are drawn a second time once the scales are known."""
    layout, n = objective.layout, objective.n_rows
    count, size = (1, n) if n <= _WHOLE_UP_TO else (min(n // _BLOCK + 1, _N_BLOCKS), _BLOCK)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        scores = [one for one in objective.engine.map(partial(objective, x), blocks) if one]
        if len(scores) < count:
            return 1e10, np.zeros_like(x)
        gradient = np.mean([one.gradient for one in scores], axis=0)
        return sum(one.loss for one in scores) / count / size, gradient / size

    x, bounds = start, np.column_stack([layout.whole.low, layout.whole.high])
    blocks, values = objective.blocks(x, count, size, rng), layout.split(x)
    if "all stretch" in values:
        each = (values | {"all stretch": values["all stretch"] + more} for more in _SHORTER)
        x = min(map(layout.joined, each), key=lambda x: loss(x)[0])
    for steps in (100,) if count == 1 else (15, 25):
        blocks, options = objective.blocks(x, count, size, rng), {"maxiter": steps, "ftol": 1e-7}
        x = minimize(loss, x, jac=True, bounds=bounds, options=options).x
    return x
