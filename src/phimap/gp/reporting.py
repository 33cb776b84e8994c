"""What the commands and the reports ask of a GP, beyond its public methods."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from phimap.compute.engine import Engine
from phimap.compute.threads import blas_settings
from phimap.gp.columns import Encoded
from phimap.gp.decisions.improvement import Result
from phimap.gp.decisions.left_out import left_out
from phimap.gp.distribution import Distribution
from phimap.gp.estimator import GPEstimator
from phimap.gp.examples import Examples
from phimap.gp.fitting import cross_predicted
from phimap.gp.likelihoods.base import RegressorLikelihood
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.posteriors.base import Moments
from phimap.gp.predictive import Queries, finite
from phimap.gp.rows import Rows

GP = TypeVar("GP", bound=GPEstimator)
Answers = dict[str, np.ndarray]

LEVEL = 0.95
_FEWEST_OF_A_GROUP, _MOST_OF_KNOWN_GROUPS = 3, 1000


def answers(
    gp: Any,
    X: Any,
    about: dict[str, Any] | None = None,
    level: float = LEVEL,
    quantiles: Sequence[float] = (),
    above: Sequence[float] = (),
    y: np.ndarray | None = None,
) -> Answers:
    """Give all that is said of each query, by name, for the price of one prediction.

    `about` has the GP's keywords. With targets `y`, a regressor adds what is needed to score them.
    """
    about = dict(about or {})
    values, labels = gp._parse(X, about.pop("groups", None))
    queries, sides = gp._queries(values, labels), about.pop("censored", None)
    novelty = {"novelty": gp._novelty(values, queries)}
    if is_classifier(gp):
        return {"probabilities": gp._probabilities(queries)} | novelty
    names: list[str] = []

    def question(at: np.ndarray, own: Distribution) -> list[np.ndarray]:
        said = _said(
            own, level, None if y is None else y[at, None], None if sides is None else sides[at]
        )
        said |= {f"quantile_{each:.15g}": own.quantile(each) for each in quantiles}
        said |= {f"above_{v:.15g}": 1 - own.cdf(np.full(said["low"].shape, v)) for v in above}
        names[:] = said
        return list(said.values())

    found = gp._predictive.ask(gp._with(queries, **about), question)
    finite(found[:4])
    return dict(zip(names, map(gp._per_target, found), strict=True)) | novelty


def _said(
    own: Distribution, level: float, Y: np.ndarray | None, sides: np.ndarray | None
) -> Answers:
    said = dict(zip(("predicted", "std"), own.moments(True), strict=True))
    said |= {"low": own.quantile((1 - level) / 2), "high": own.quantile((1 + level) / 2)}
    if Y is not None:  # The two chances differ for a count, and for an amount of 0.
        said |= {"below": own.cdf(np.nextafter(Y, -np.inf)), "at most": own.cdf(Y)}
        said |= {} if sides is None else {"log density": own.log_density(Y, sides)}
    return said


class Tested(NamedTuple):
    """Some training rows, and what a model that had not seen them said of them."""

    rows: Rows
    said: Answers


def fit_and_test(
    gp: Any, table: Encoded, y: Any, about: dict[str, Any], classes: np.ndarray | None, tests: bool
) -> tuple[Rows, Tested | None, Tested | None]:
    """Fit a GP. Give its rows, those that it held out, and some rows of groups that it knew.

    Each of the last is left out alone. With a time, it is its group's latest. If there are
    `classes`, y holds their numbers.
    """
    if classes is None:
        fit = gp._fit_table(table, y, about)
    else:
        fit, gp.classes_ = gp._fit_table(table, y, about, np.arange(len(classes))), classes
    engine = replace(Engine.of(gp), verbose=False)
    model, rows, held, known = fit.model, fit.rows, fit.held_out, None
    if not tests or model.settings.population is not None or model.settings.horizon is not None:
        return rows, None, None
    with blas_settings():
        if held is None and model.is_exact:
            held = cross_predicted(model, rows, engine)
        if model.settings.effects is not None and len(
            last := _of_known_groups(rows, gp._given.time)
        ):
            known = _tested(gp, last, left_out(model, last, engine), last.group, None)
    return rows, held and _tested(gp, held[0], held[1], None, fit.probabilities), known


def _of_known_groups(rows: Rows, time: int | None) -> Rows:
    order = pd.Series(np.arange(len(rows)) % 2 if time is None else rows.X[:, time])
    groups = order.groupby(rows.group)
    is_last = (order == groups.transform("max")) & (groups.transform("size") >= _FEWEST_OF_A_GROUP)
    return rows[(found := np.flatnonzero(is_last))[:: len(found) // _MOST_OF_KNOWN_GROUPS + 1]]


def _tested(gp: Any, rows: Rows, moments: Moments, group: Any, p: np.ndarray | None) -> Tested:
    if is_classifier(gp):
        p = np.maximum(gp._uncalibrated(moments).means, 1e-6) if p is None else p
        return Tested(rows, {"probabilities": p / p.sum(axis=1, keepdims=True)})
    queries = gp._with(Queries(rows.X, rows.Y, Engine.of(gp), group), rows.exposure, rows.error)
    own = gp._predictive.distribution(gp._model.settings.inputs(rows.X, group), moments, queries)
    with np.errstate(all="ignore"):
        return Tested(
            rows, {k: v[:, 0] for k, v in _said(own, LEVEL, rows.Y, rows.censored).items()}
        )


def examples_of(gp: Any) -> Examples:
    """Give a fitted GP's sample of its rows, with the way from their values to its features."""
    return gp._examples


def time_of(gp: Any) -> int | None:
    """Give the place of a fitted GP's time among its features."""
    return gp._given.time


def rarer_class(gp: Any) -> int:
    """Give the number of the one of two classes that had less weight in training."""
    settings = gp._model.settings
    return int(settings.mean[0] <= (0.5 if settings.likelihood == NORMAL else 0))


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
