"""A map with holes: a real landscape's heights, from 4,000 points with none in two circles."""

import numpy as np
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure

from phimap import GPRegressor

heights = get_sample_data("jacksboro_fault_dem.npz")["elevation"][:320:4, :400:4]
X, y = np.argwhere(np.ones(heights.shape)), heights.ravel()
in_hole = (np.linalg.norm(X[:, None] - [[25, 30], [55, 70]], axis=2) < 9).any(axis=1)
seen = np.random.default_rng(0).choice(np.flatnonzero(~in_hole), 4000, replace=False)

gp = GPRegressor(random_state=0).fit(X[seen], y[seen])
mean, std = gp.predict(X, return_std=True)
low, high = gp.predict_interval(X[in_hole])
error, plain = (np.sqrt(np.mean((guess - y)[in_hole] ** 2)) for guess in (mean, y[seen].mean()))
print(f"RMSE {error:.1f} m in the holes, against {plain:.1f} m for the mean")
print(f"The intervals hold {np.mean((low <= y[in_hole]) & (y[in_hole] <= high)):.0%} of them")

figure = Figure(figsize=(12, 3), layout="constrained")
given = np.where(np.isin(np.arange(len(y)), seen), y, np.nan)
maps = {"given (m)": given, "predicted (m)": mean, "deviation (m)": std}
for axes, (title, values) in zip(figure.subplots(1, 3), maps.items(), strict=True):
    colours = {"cmap": "magma"} if values is std else {"vmin": y.min(), "vmax": y.max()}
    figure.colorbar(axes.imshow(values.reshape(heights.shape), **colours))
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("fill_a_map.png", dpi=110)
