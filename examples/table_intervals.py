"""A real table with intervals: the course of diabetes in 442 patients, from ten measurements."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from phimap import GPRegressor

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X_train, X_test, y_train, y_test = train_test_split(X, y.to_numpy(), random_state=0)

gp = GPRegressor(random_state=0).fit(X_train, y_train)
mean = gp.predict(X_test)
low, high = gp.predict_interval(X_test, level=0.9)
inside = (low <= y_test) & (y_test <= high)
error, plain = (np.sqrt(np.mean((guess - y_test) ** 2)) for guess in (mean, y_train.mean()))
print(f"Test RMSE {error:.1f}, against {plain:.1f} for the mean")
print(f"The 90% intervals hold {inside.mean():.0%} of the test patients")

figure = Figure(figsize=(11, 4), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=[2, 1], sharey=True)
rank = mean.argsort().argsort()
left.vlines(rank, low, high, alpha=0.3, lw=3, label="90% interval")
left.plot(rank, mean, "_", label="predicted")
left.plot(rank[inside], y_test[inside], "k.", label="actual")
left.plot(rank[~inside], y_test[~inside], "r.", label="actual, outside")
left.set(xlabel="test patients, by prediction", ylabel="progression after one year")
left.legend(loc="upper left", frameon=False, ncols=2)

# One imagined patient, typical in all but body mass index. The band widens beyond the data.
patient = X_train.median().to_frame().T.iloc[[0] * 100].assign(bmi=np.linspace(10, 70, 100))
curve, std = gp.predict(patient, return_std=True, include_noise=False)
right.fill_between(patient["bmi"], curve - 2 * std, curve + 2 * std, alpha=0.3, lw=0)
right.plot(patient["bmi"], curve)
right.plot(X_train["bmi"], y_train, ".", color="0.6", ms=2, zorder=0)
right.set(xlabel="body mass index", title="a typical patient, ± 2 deviations")

figure.savefig("table_intervals.png", dpi=110)
