"""A real table with intervals: the course of diabetes in 442 patients, from ten measurements."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from phimap import fit_table

train, test = train_test_split(load_diabetes(as_frame=True, scaled=False).frame, random_state=0)
y_train, y_test = train["target"], test["target"].to_numpy()

model = fit_table(train, "target", seed=0)
answers = model.predict_table(test, level=0.9)
mean, low, high = answers[["target_predicted", "target_low", "target_high"]].to_numpy().T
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

# One imagined patient, typical in all but body mass index. Beyond the data the band widens, and
# phimap warns.
bmi = np.linspace(10, 70, 100)
curve = model.predict_table([{**train.median(), "bmi": each} for each in bmi], level=0.9)
right.fill_between(bmi, curve["target_low"], curve["target_high"], alpha=0.3, lw=0)
right.plot(bmi, curve["target_predicted"])
right.plot(train["bmi"], y_train, ".", color="0.6", ms=2, zorder=0)
right.set(xlabel="body mass index", title="a typical patient, with 90% intervals")

figure.savefig("table_intervals.png", dpi=110)
