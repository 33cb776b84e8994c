"""What the commands and the reports ask of a fitted GP, beyond its public methods."""

from copy import copy
from typing import Any, TypeVar

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.decisions.improvement import Result
from phimap.gp.estimator import GPEstimator
from phimap.gp.likelihoods.base import RegressorLikelihood
from phimap.gp.model import Snapshot

GP = TypeVar("GP", bound=GPEstimator)

__all__ = [
    "Snapshot",
    "answers",
    "likelihood_of",
    "restored",
    "result_of",
    "snapshot",
    "with_factors",
]


def answers(gp: GPEstimator, X: Any, level: float, **about: Any) -> dict[str, np.ndarray]:
    """Give all that is said of each query, by name, for the price of one prediction."""
    return gp._answers(X, level, **about)


def likelihood_of(gp: Any) -> RegressorLikelihood:
    """Give a regressor's likelihood, which knows its targets' domain and its link."""
    return gp._predictive.likelihood


def result_of(gp: Any, sign: float, limits: tuple[float, float]) -> Result:
    """Give a regressor as one of the results that a search weighs."""
    return Result.of(gp._predictive, Engine.of(gp), sign, limits)


def with_factors(gp: GP, factors: np.ndarray) -> GP:
    """Tell an unfitted model which factor of an experiment each column stands for."""
    gp._factors = factors
    return gp


def snapshot(gp: GPEstimator) -> Snapshot:
    """Give a small value with which `restored` undoes later calls of ``partial_fit``."""
    return gp._model.snapshot()


def restored(gp: GP, earlier: Snapshot) -> GP:
    """Give a copy of a GP as it stood at a snapshot."""
    copied = copy(gp)
    copied._store_model(gp._model.restored(earlier, Engine.of(gp)))
    return copied
