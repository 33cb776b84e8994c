"""Stored models that go on learning once they are opened, and what each is then given."""

import numpy as np
import pandas as pd

import phimap
from tests.storage.models import LABELS, MODELS, X, y

_rng = np.random.default_rng(1)
# Skewed, oblique and at two scales, so that tuning makes every choice that it has.
RICH_X = np.column_stack([_rng.normal(size=(640, 2)), _rng.lognormal(size=640)])
RICH_Y = np.sin(2 * (RICH_X[:, 0] + RICH_X[:, 1])) + 0.3 * np.sin(6 * np.log(RICH_X[:, 2]))
RICH_Y += 0.03 * _rng.normal(size=640)

RECORDING = pd.DataFrame(X.round(3), columns=["a", "b"])
FIT_RBM = "fit-rbm t.csv --units 2 --epochs 4 --seed 0 -o m.phimap"


def _warm():
    gp = phimap.GPRegressor(n_components=6, warm_start=True, random_state=0)
    return gp.fit(RICH_X[:560], RICH_Y[:560])


def _warm_given():
    gp = phimap.GPRegressor("rbf", noise_variance=0.01, n_components=6, warm_start=True)
    return gp.set_params(random_state=0).fit(X[:40], y[:40])


def _more(targets):
    return lambda model: model.partial_fit(X[:20] + 0.1, targets[:20])


# name: how to make it, its queries, and how it goes on
CONTINUED = {
    "warm": (_warm, RICH_X[600:], lambda gp: gp.fit(RICH_X[:600], RICH_Y[:600])),
    "warm_given": (_warm_given, X, lambda gp: gp.fit(X, y)),
    "exact": (*MODELS["exact"], _more(y)),
    "local": (*MODELS["local"], lambda gp: gp.partial_fit(np.abs(X[:20, :1]), y[:20])),
    "variance": (*MODELS["variance"], _more(np.column_stack([y, 100 * X[:, 0]]))),
    "classifier": (*MODELS["classifier"], _more(LABELS)),
}
