"""Textbook formulas and small data sets that owe nothing to the code under test."""

import numpy as np
from scipy.stats import norm
from sklearn.gaussian_process.kernels import RBF, Matern

KERNELS = {
    "rbf": RBF,
    "matern12": lambda scale: Matern(scale, nu=0.5),
    "matern32": lambda scale: Matern(scale, nu=1.5),
    "matern52": lambda scale: Matern(scale, nu=2.5),
}
UNIT = {"kernel": "rbf", "length_scale": 1.0, "signal_variance": 1.0, "prior_mean": 0.0}


def dense_gp(kernel, X, y, noise, Q):
    """The posterior mean and covariance of the function."""
    gain = np.linalg.solve(kernel(X) + noise * np.eye(len(X)), kernel(X, Q)).T
    return gain @ y, kernel(Q) - gain @ kernel(X, Q)


def waves(X):
    return np.sin(2 * X[:, 0]) * np.cos(X[:, -1]) + 0.3 * X[:, -1]


def noisy_waves(rng, n, d=2, noise=0.1):
    X = rng.uniform(-2, 2, (n, d))
    return X, waves(X) + noise * rng.normal(size=n)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def coverage(model, X, y, level=0.95):
    low, high = model.predict_interval(X, level=level)
    return np.mean((low <= y) & (y <= high))


def nll(model, X, y):
    return -norm.logpdf(y, *model.predict(X, return_std=True)).mean()
