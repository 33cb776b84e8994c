"""A forecast: eight years of made-up monthly sales, which grow and peak each December."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from phimap import GPRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame({"month": pd.date_range("2015-01-01", periods=120, freq="MS")})
month = X["month"].dt.month.to_numpy()
level = np.cumsum(0.008 + 0.01 * rng.normal(size=120))
y = 100 * np.exp(
    level + 0.15 * np.sin(month / 2) + 0.3 * (month == 12) + 0.03 * rng.normal(size=120)
)

gp = GPRegressor(time="month", likelihood="auto").fit(X[:96], y[:96])
mean, (low, high) = gp.predict(X[96:]), gp.predict_interval(X[96:])
error, naive = (np.sqrt(np.mean((guess - y[96:]) ** 2)) for guess in (mean, np.tile(y[84:96], 2)))
print(f"A {gp.likelihood_} likelihood, and a season of {gp.periods_[0]:.2f} days")
print(f"RMSE {error:.1f} over two years, against {naive:.1f} for repeating the last year")

figure = Figure(figsize=(10, 5), layout="constrained")
top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 1])
top.fill_between(X["month"][96:], low, high, alpha=0.3, lw=0, label="95% interval")
top.plot(X["month"][96:], mean, label="forecast")
top.plot(X["month"], y, "k.", ms=4, label="actual")
top.set(ylabel="sales")
top.legend(frameon=False)
for name, part in gp.components(X).drop(columns="constant").items():
    bottom.plot(X["month"], part, label=name)
bottom.set(ylabel="parts of the function")
bottom.legend(frameon=False, ncols=3)
figure.savefig("forecast.png", dpi=110)
