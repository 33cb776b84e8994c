"""States in a recording: an mcRBM finds three simulated regimes without being told of them."""

import numpy as np
from matplotlib.figure import Figure

from phimap import LatentStates, McRBM

rng = np.random.default_rng(0)
regime = np.repeat(rng.integers(3, size=400), rng.geometric(1 / 30, 400))
noise = rng.normal(size=(len(regime), 6))
burst = 6 * rng.normal(size=(len(regime), 1)) * [1, 1, 1, 0, 0, 0]
shift = np.array([0, 0, 0, 3, 3, -3])
# Regime 1 has the mean of regime 0, and differs only in how three channels vary together.
X = noise + burst * (regime == 1)[:, None] + shift * (regime == 2)[:, None]

train, test = np.split(np.arange(len(X)), [len(X) - 2000])
rbm = McRBM(n_covariance_units=3, n_mean_units=3, max_iter=100, random_state=0).fit(X[train])
codes = rbm.transform(X)
# The regimes only name the states afterwards.
states = LatentStates(min_count=50).fit(codes[train], regime[train])
found = states.predict(codes[test])
right = np.mean(states.state_labels_[found] == regime[test])
print(f"{states.n_states_} states, which give the regime of {right:.0%} of the test rows")
counts = states.transitions(codes[train])
print(f"{np.trace(counts) / counts.sum():.0%} of the steps stay in their state")

figure = Figure(figsize=(11, 6), layout="constrained")
top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=[3, 2, 2])
shown = test[:800]
top.plot(X[shown] + 15 * np.arange(6), color="0.2", lw=0.5)
top.set(ylabel="channel", yticks=15 * np.arange(6), yticklabels=range(6))
middle.imshow(codes[shown].T, aspect="auto", cmap="Greys", interpolation="nearest")
middle.set(ylabel="unit (dark is on)", yticks=[1, 4], yticklabels=["covariance", "mean"])
for number, name in enumerate(["quiet", "bursting", "shifted"]):
    rows = np.flatnonzero(regime[shown] == number)
    bottom.plot(rows, found[rows], "|", label=f"truly {name}")
bottom.set(xlabel="test row", ylabel="state found", yticks=range(states.n_states_))
figure.legend(loc="outside lower center", ncols=3, frameon=False, markerscale=2)

figure.savefig("recording_states.png", dpi=110)
