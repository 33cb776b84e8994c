"""A Bayesian optimisation loop: find a costly function's minimum in thirty evaluations."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import qmc

from phimap import GPRegressor

LOW, HIGH, MINIMUM = [-5, 0], [10, 15], 0.397887
N_FIRST, N_ALL = 8, 30


def branin(X: np.ndarray) -> np.ndarray:
    """Stand in for an experiment. This function has three equally deep minima."""
    a, b = X.T
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


rng = np.random.default_rng(0)
X = qmc.scale(qmc.LatinHypercube(2, seed=rng).random(N_FIRST), LOW, HIGH)
y = branin(X)

while len(y) < N_ALL:
    gp = GPRegressor(random_state=0).fit(X, y)
    chosen = gp.suggest(np.c_[LOW, HIGH], n=2, random_state=rng)  # two experiments at a time
    X, y = np.vstack([X, chosen]), np.append(y, branin(chosen))

searches = branin(rng.uniform(LOW, HIGH, (500 * N_ALL, 2))).reshape(500, N_ALL)
by_chance = np.median(np.minimum.accumulate(searches, axis=1), axis=0)
print(f"Best of {N_ALL}: {y.min():.3f}; random search {by_chance[-1]:.3f}; minimum {MINIMUM:.3f}")

figure = Figure(figsize=(10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
a, b = np.meshgrid(*np.linspace(LOW, HIGH, 100).T)
left.contourf(
    a, b, np.log(branin(np.c_[a.ravel(), b.ravel()])).reshape(a.shape), 15, cmap="Blues_r"
)
left.plot(*X[:N_FIRST].T, "ks", mfc="white", label="first design")
left.plot(*X[N_FIRST:].T, "o", color="tab:orange", mec="k", label="chosen by the GP")
left.set(title="where the function was evaluated (dark is low)")
left.legend()
steps = np.arange(1, N_ALL + 1)
right.step(steps, np.minimum.accumulate(y) - MINIMUM, where="post", label="suggest")
right.step(steps, by_chance - MINIMUM, where="post", color="0.5", label="random search (median)")
right.set(xlabel="evaluations", ylabel="best value, above the minimum", yscale="log")
right.legend(frameon=False)

figure.savefig("bayesian_optimisation.png", dpi=110)
