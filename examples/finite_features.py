"""Why a finite φ needs correcting: the same ten features, with and without what they leave out."""

import numpy as np
from matplotlib.figure import Figure

from phimap import GPRegressor, TaylorFeatures

rng = np.random.default_rng(0)
x = rng.uniform(-5, 5, 60)
x = x[np.abs(x - 2.5) > 0.9]  # a gap
y = np.sin(1.5 * x) + 0.1 * rng.normal(size=len(x))
grid = np.linspace(-8, 8, 400)
truth = np.sin(1.5 * grid)

# The RBF kernel's true φ is infinitely long. These are its first ten entries.
phi = TaylorFeatures(degree=9, center=0).fit(x[:, None])

figure = Figure(figsize=(10, 6), layout="constrained")
first, *panels = figure.subplots(2, 2, sharex=True).flat
first.plot(grid, phi.transform(grid[:, None]), lw=0.8)
first.plot(
    grid, phi.residual(grid[:, None]), "k--", label="the share of the kernel that is left out"
)
first.set(title="ten features", ylim=(-0.7, 1.3))
first.legend(loc="upper center", frameon=False)

for ax, correction in zip(panels, ["none", "variance", "full"], strict=True):
    gp = GPRegressor(
        "rbf",
        length_scale=1.0,
        signal_variance=1.0,
        noise_variance=0.01,
        prior_mean=0.0,
        features=phi,
        correction=correction,
    ).fit(x[:, None], y)
    low, high = gp.predict_interval(grid[:, None])
    inside = np.mean((low <= truth) & (truth <= high))
    title = f"correction={correction!r}: the band holds {inside:.0%} of the curve"
    print(title)
    ax.fill_between(grid, low, high, alpha=0.25, lw=0)
    ax.plot(grid, gp.predict(grid[:, None]))
    ax.plot(grid, truth, ":", color="0.3")
    ax.plot(x, y, "k.", ms=4)
    ax.set(title=title, ylim=(-3, 3))

figure.savefig("finite_features.png", dpi=110)
