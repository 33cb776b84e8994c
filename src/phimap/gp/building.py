"""Building φ for tuned settings, and choosing how many landmarks and neighbours a model has."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from phimap.compute.engine import Engine
from phimap.features.base import FeatureMap, KernelFeatures
from phimap.features.eigen import EigenFeatures
from phimap.gp.arguments import MAX_FEATURES
from phimap.gp.input_map import InputMap
from phimap.gp.likelihoods.propagation import first_cavities
from phimap.gp.model import EXACT_UP_TO, KEEP_ROWS, Model
from phimap.gp.plan import Plan
from phimap.gp.posteriors.local import USUAL_NEIGHBOURS
from phimap.gp.rows import Rows
from phimap.gp.settings import Settings
from phimap.gp.sizes import MANY_LANDMARKS, MOST_ROWS, Sizes, choose_sizes, has_enough_landmarks
from phimap.kernels.base import Scaling
from phimap.kernels.objects import is_object

# The exact path predicts without landmarks and only reports them, so a few will do.
_CANDIDATES_IF_EXACT, _LANDMARKS_IN_TIME = 600, 16

Built = tuple[Model, KernelFeatures]


def exact_model(
    X: np.ndarray, plan: Plan, settings: Settings, rng: np.random.Generator, engine: Engine
) -> Built:
    """Give an empty model that is to condition on all its rows at once, and its φ."""
    template = plan.features
    if plan.may_resize:
        X = X[np.linspace(0, len(X) - 1, min(len(X), _CANDIDATES_IF_EXACT)).astype(int)]
        if settings.horizon is not None or settings.population is not None:
            template = clone(template).set_params(n_components=_LANDMARKS_IN_TIME)
    features = _build_features(X, template, settings, rng, engine)
    return _empty(plan, settings, features, Sizes()), features


def large_model(
    rows: Rows, plan: Plan, settings: Settings, rng: np.random.Generator, engine: Engine
) -> Built:
    """Give an empty model for rows past the exact path, with as many landmarks as they need."""
    template, stop, sizes = plan.features, {}, Sizes()
    if plan.correction in KEEP_ROWS and (plan.may_resize or not plan.n_neighbors):
        sizes = _sizes(rows, settings, plan.has_labels, engine)
    if plan.may_resize:
        # A few rows of counts or classes tell too little to stand in for landmarks.
        has_neighbours = plan.correction in KEEP_ROWS and settings.likelihood.is_normal(rows)
        if wants_many := has_neighbours and sizes.many_landmarks:
            template = clone(template).set_params(n_components=MANY_LANDMARKS)
        known = settings.noise, has_neighbours, wants_many, len(rows)
        stop["is_enough"] = partial(has_enough_landmarks, *known)
    features = _build_features(rows.X, template, settings, rng, engine, **stop)
    return _empty(plan, settings, features, sizes), features


def _empty(plan: Plan, settings: Settings, features: KernelFeatures, sizes: Sizes) -> Model:
    n_neighbors = sizes.n_neighbors
    if plan.given.place is not None:  # A query in a map's hole needs many neighbours.
        n_neighbors = max(n_neighbors, USUAL_NEIGHBOURS)
    if plan.correction == "cells":  # A cell consults several times as many rows anyway.
        n_neighbors = min(n_neighbors, USUAL_NEIGHBOURS)
    return Model(settings, features._basis, plan.correction, plan.n_neighbors or n_neighbors)


def _sizes(rows: Rows, settings: Settings, has_labels: bool, engine: Engine) -> Sizes:
    # A generator of its own, so that giving the sizes changes no other draw of the fit.
    some = rows[np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS]]
    if not settings.likelihood.is_normal(rows):
        step = settings.likelihood.units(settings.amplitude[0], settings.noise).step
        some = replace(some, cavities=first_cavities(len(some), settings.mean, step))
    return choose_sizes(settings.kernel, settings.observe(some)[0], has_labels, engine)


def _build_features(
    X: np.ndarray,
    template: KernelFeatures,
    settings: Settings,
    rng: np.random.Generator,
    engine: Engine,
    **options: Any,
) -> KernelFeatures:
    if _is_fitted(template):
        features = copy(template)
    else:
        features = clone(template)
        if features.get_params().get("random_state", 0) is None:
            features.set_params(random_state=int(rng.integers(2**31)))
        if isinstance(features, EigenFeatures) and len(X) > EXACT_UP_TO:
            X = X[rng.choice(len(X), EXACT_UP_TO, replace=False)]
        inputs = replace(settings.inputs, carried=None, grouping=None)
        features._build(X, inputs, settings.kernel, engine, **options)
    phi = FeatureMap(features._basis, settings.parts, settings.inputs.n_carried)
    if phi.size > MAX_FEATURES:
        raise ValueError(
            f"The feature map has {phi.size:,} features; a GP's limit is "
            f"{MAX_FEATURES:,}. Use fewer: correction='full' needs only a few hundred."
        )
    return features._use(settings.inputs, phi)


def _is_fitted(template: KernelFeatures) -> bool:
    return hasattr(template, "_basis") and not is_object(template.kernel)


def origin_of(features: Any) -> np.ndarray | None:
    """Give the centre of a fitted feature map's inputs, which the GP's must then share."""
    if not _is_fitted(features):
        return None
    inputs = features._inputs
    inputs = InputMap(inputs) if isinstance(inputs, Scaling) else inputs
    if inputs.warp or inputs.directions is not None or features._basis.kernel.n_terms > 1:
        raise ValueError(
            "This feature map comes from a GP that added to its kernel or its columns, so it "
            "cannot serve another. Continue that GP with partial_fit or warm_start instead."
        )
    return inputs.scaling.center
