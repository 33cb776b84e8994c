"""One small model of each kind, and everything that it answers."""

import numpy as np
import pandas as pd
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, ExpSineSquared, WhiteKernel
from sklearn.pipeline import make_pipeline

import phimap
from phimap.tables.options import Notation
from phimap.tables.roles import Roles
from phimap.workflows.recordings.fitting import Recordings
from phimap.workflows.supervised.fitting import FitOptions, fit
from phimap.workflows.supervised.model import TableModel
from phimap.workflows.supervised.table import TrainingTable

_rng = np.random.default_rng(0)
X = np.column_stack([_rng.normal(size=60), _rng.lognormal(size=60)])
y = np.sin(2 * X[:, 0]) + np.log(X[:, 1]) + 0.05 * _rng.normal(size=60)
LABELS = np.array(["low", "mid", "high"])[np.digitize(y, [-0.5, 0.5])]
IMAGES = _rng.random((6, 6, 6))


def _rbm():
    return phimap.McRBM(3, n_mean_units=2, max_iter=2, random_state=0)


def _local():
    x = np.linspace(0, 9, 3100)[:, None]
    fixed = {"length_scale": 1, "signal_variance": 1, "noise_variance": 0.1}
    gp = phimap.GPRegressor("rbf", **fixed, n_components=5, n_neighbors=8, random_state=0)
    return gp.fit(x, np.sin(x[:, 0])).partial_fit(x[:9] + 0.5, np.zeros(9))


def _with_density():
    rbm = _rbm().fit(X)
    rbm.log_partition(n_steps=200)
    return rbm


def _objects():
    kernel = ConstantKernel() * RBF() + ExpSineSquared(2, 3, "fixed", "fixed") + WhiteKernel()
    return phimap.GPRegressor(kernel, n_components=8, random_state=0).fit(X[:, :1], y)


def _linear(features, correction):
    gp = phimap.GPRegressor(features=features, n_components=10, correction=correction)
    return gp.set_params(random_state=0).fit(X, np.column_stack([y, 100 * X[:, 0]]))


FRAME = pd.DataFrame(X, columns=["a", "b"])
TABLE = FRAME.assign(
    town=[f"t{i % 34}" for i in range(60)],
    day=[f"{i % 28 + 1}/{i % 12 + 1}/2024" for i in range(60)],
    gappy=["1,5", "", "2"] * 20,
    label=LABELS,
)
_ROLES = {"categorical": ("town",), "time": "day"}


def _table_model(target):
    table = TrainingTable.of(lambda: [TABLE], Roles(target, **_ROLES), Notation(), "auto", "auto")
    return TableModel(**vars(fit(table, FitOptions({"random_state": 0}), "t.csv")))


def _recording_model():
    roles = Roles(labels="label", drop=("town", "day"))
    recordings = Recordings.of({"t.csv": lambda: [TABLE]}, roles, Notation(), False)
    return recordings.fit(_rbm(), phimap.LatentStates(), None, lambda checkpoint: None)


def _gp(target, rows=X, **arguments):
    return phimap.GPRegressor(n_components=6, random_state=0, **arguments).fit(rows, target)


def _cells():
    x = np.linspace(0, 9, 3100)[:, None]
    return _gp(
        np.sin(x[:, 0]), x, kernel="rbf", noise_variance=0.1, correction="cells", n_neighbors=4
    )


def _rules():
    rows = np.random.default_rng(0).random((200, 4))
    return _gp(
        3.0 * (rows[:, :2] > 0.5).all(axis=1) + rows[:, 2] + np.sin(1e4 * rows[:, 3]) / 3, rows
    )


MONTHS = pd.DataFrame({"month": pd.date_range("2020-01-01", periods=65, freq="MS")})
SALES = np.exp(np.arange(60) / 50 + np.sin(np.arange(60) * np.pi / 6) / 3 + X[:, 0] / 50)


# name: how to make it, and its queries
MODELS = {
    "eigen": (lambda: phimap.EigenFeatures(n_components=4).fit(X), X),
    "nystroem": (lambda: phimap.NystroemFeatures(n_components=4, random_state=0).fit(FRAME), FRAME),
    "taylor": (lambda: phimap.TaylorFeatures(degree=2).fit(X), X),
    "exact": (
        lambda: phimap.GPRegressor(n_components=6, calibrate=True, random_state=0).fit(X, y),
        X,
    ),
    "local": (_local, np.abs(X[:, :1])),
    "variance": (lambda: _linear("eigen", "variance"), X),
    "none": (lambda: _linear("taylor", "none"), X),
    "objects": (_objects, X[:, :1]),
    "classifier": (lambda: phimap.GPClassifier(n_components=6, random_state=0).fit(X, LABELS), X),
    "mcrbm": (_with_density, X),
    "states": (lambda: phimap.LatentStates().fit(X, LABELS), X),
    "patches": (
        lambda: phimap.PatchFeatures(_rbm(), patch_size=2, random_state=0).fit(IMAGES),
        IMAGES,
    ),
    "encoder": (lambda: phimap.TableEncoder(["town"]).fit(TABLE, y), TABLE),
    "table_regressor": (lambda: _table_model("a"), TABLE),
    "table_classifier": (lambda: _table_model("label"), TABLE),
    "recording": (_recording_model, TABLE),
    "pipeline": (
        lambda: make_pipeline(_rbm(), phimap.GPRegressor(n_components=6, random_state=0)).fit(X, y),
        X,
    ),
    "counts": (lambda: _gp(np.round(np.exp(y)), likelihood="counts"), X),
    "censored": (lambda: _gp(np.maximum(y, 0), likelihood="lognormal"), X),
    "two_classes": (lambda: phimap.GPClassifier(n_components=6, random_state=0).fit(X, y > 0), X),
    "trend": (lambda: _gp(y, trend=phimap.TaylorFeatures(degree=1)), X),
    "rules": (_rules, np.eye(5, 4) + 0.4),
    "cells": (_cells, np.abs(X[:, :1])),
    "series": (lambda: _gp(SALES, MONTHS[:60], time="month", likelihood="lognormal"), MONTHS[60:]),
    "table_series": (
        lambda: phimap.fit_table(MONTHS[:60].assign(y=SALES), "y", seed=0),
        MONTHS[60:],
    ),
    "markov": (
        lambda: phimap.MarkovStates(2, random_state=0).fit(1.0 * (X > 0.5)),
        1.0 * (X > 0.5),
    ),
}
_METHODS = ("transform", "residual", "predict", "predict_proba", "predict_interval", "novelty")


def answers(model, queries):
    names = [name for name in (*_METHODS, "score_samples") if hasattr(model, name)]
    if hasattr(model, "gp"):
        names = [name for name in names if hasattr(model.gp, name)]
    if hasattr(model, "latent_states"):  # its log Z is not stored, and is estimated by chance
        names.remove("score_samples")
    return {name: np.asarray(getattr(model, name)(queries[:5])) for name in names}


def assert_same(found, expected, tolerance=1e-8, but=()):
    assert found.keys() == expected.keys() and found
    for name, values in found.items():
        if name.startswith(but):
            continue
        if values.dtype.kind == "f":
            np.testing.assert_allclose(
                values, expected[name], rtol=1e-6, atol=tolerance, err_msg=name
            )
        else:
            assert values.tolist() == np.asarray(expected[name]).tolist()
