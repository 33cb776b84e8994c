"""phimap and its peers, each as a function from a split and a seed to predictions."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.gp_data import Split


class Prediction(NamedTuple):
    """Means and standard deviations for the test rows, and the model if it has intervals."""

    mean: np.ndarray
    std: np.ndarray | None = None
    model: object = None

    def interval(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the model's own 95% interval, or the normal one."""
        if self.model is not None:
            return self.model.predict_interval(X, level=0.95)
        return norm.interval(0.95, self.mean, self.std)


def phimap(split: Split, seed: int, **arguments: object) -> Prediction:
    """GPRegressor with default arguments, on the columns as they come."""
    from phimap import GPRegressor

    model = GPRegressor(random_state=seed, **arguments).fit(split.X, split.y)
    return Prediction(*model.predict(split.X_test, return_std=True), model)


def sgpr(split: Split, seed: int, device: str = "cpu") -> Prediction:
    """GPyTorch's SGPR: 512 inducing points, Matérn-3/2 with a scale a column, 100 Adam steps.

    As in GPyTorch's examples it runs in float32 on standardised columns, and the inducing points
    start at training rows.
    """
    import gpytorch
    import torch

    scaler = StandardScaler().fit(split.X)
    X, y, X_test = (
        torch.tensor(values, dtype=torch.float32, device=device)
        for values in (scaler.transform(split.X), split.y, scaler.transform(split.X_test))
    )
    torch.manual_seed(seed)
    likelihood = gpytorch.likelihoods.GaussianLikelihood()
    matern = gpytorch.kernels.MaternKernel(nu=1.5, ard_num_dims=X.shape[1])
    inducing = X[torch.randperm(len(X))[:512]].clone()

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(X, y, likelihood)
            self.level = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.InducingPointKernel(
                gpytorch.kernels.ScaleKernel(matern), inducing, likelihood
            )

        def forward(self, rows):
            return gpytorch.distributions.MultivariateNormal(self.level(rows), self.kernel(rows))

    model = Model().to(device).train()
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model)
    adam = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(100):
        adam.zero_grad()
        (-evidence(model(X), y)).backward()
        adam.step()
    model.eval()
    with torch.no_grad(), gpytorch.settings.fast_pred_var():
        predicted = likelihood(model(X_test))
        return Prediction(predicted.mean.cpu().numpy(), predicted.stddev.cpu().numpy())


def nystroem(split: Split, seed: int) -> Prediction:
    """scikit-learn's Nystroem, 1,000 features, under BayesianRidge."""
    features = Nystroem(n_components=min(1000, len(split.y)), random_state=seed)
    model = make_pipeline(StandardScaler(), features, BayesianRidge()).fit(split.X, split.y)
    return Prediction(*model.predict(split.X_test, return_std=True))


def boosting(split: Split, seed: int, **arguments: object) -> Prediction:
    """HistGradientBoostingRegressor with default arguments. It has no error bars."""
    model = HistGradientBoostingRegressor(random_state=seed, **arguments).fit(split.X, split.y)
    return Prediction(model.predict(split.X_test))


def long_boosting(split: Split, seed: int) -> Prediction:
    """The same, with up to 2,000 trees and early stopping."""
    return boosting(split, seed, max_iter=2000, early_stopping=True, n_iter_no_change=30)


def exact(split: Split, seed: int) -> Prediction:
    """scikit-learn's exact GP, with the amplitude, a Matérn-5/2 scale a column and noise tuned."""
    shape = kernels.Matern(np.ones(split.X.shape[1]), nu=2.5)
    kernel = kernels.ConstantKernel() * shape + kernels.WhiteKernel(0.1)
    model = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, random_state=seed))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(split.X, split.y)
    return Prediction(*model.predict(split.X_test, return_std=True))


METHODS = {
    method.__name__.replace("_", "-"): method
    for method in (phimap, sgpr, nystroem, boosting, long_boosting, exact)
}
