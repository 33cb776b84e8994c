"""What a model of formats 1 to 3 lacks, worked out from what it has when it is opened.

A migration wraps such a model in one of the kinds below, which are never written.
"""

import warnings
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from phimap.compute.engine import Engine
from phimap.gp import reporting
from phimap.gp.columns import Columns, Parsed
from phimap.gp.decisions.stored import original_rows
from phimap.gp.examples import Examples
from phimap.storage.schema import Schema
from phimap.tables.encoder import encoding_of
from phimap.tables.encoding import Encoding
from phimap.workflows.supervised.model import TableModel

_MOST_ROWS = 2000


def _with_examples(gp: Any) -> Any:
    """Take examples from a GP's rows, or else its landmarks, or else its columns' spreads."""
    model, gp.coordinates_ = gp._model, None
    scaling, X = model.settings.inputs.scaling, getattr(gp.features_, "landmarks_", None)
    if len(model.rows):
        some = np.arange(0, len(model.rows), len(model.rows) // _MOST_ROWS + 1)
        X = original_rows(model, model.rows.take(some).z)
    elif X is None:
        normal = np.random.default_rng(0).standard_normal((_MOST_ROWS, len(scaling.scale)))
        X = scaling.center + scaling.scale * normal
    gp._examples = Examples.of(Columns(np.median(X, axis=0)), X, np.ones(len(X)), False, {})
    return _with_knee(gp, X)


def _with_knee(gp: Any, X: np.ndarray) -> Any:
    """Up to version 2 an exponential link never bent. Bend it past what is expected at the rows."""
    model, likelihood = gp._model, gp._model.settings.likelihood
    if not np.isinf(getattr(likelihood, "knee", 0)).all() or not gp._given.stays_in_range:
        return gp
    if gp._given.time is None or likelihood.name == "counts":  # A series of amounts may grow.
        latent = model.settings.latent(model.fitted.moments(model.settings.inputs(X), Engine()))
        highest = (latent.mean + 3 * np.sqrt(latent.variance + latent.noise)).max(axis=0).tolist()
        knee = highest[0] if likelihood.name == "counts" else tuple(highest)
        gp._model = model.with_likelihood(replace(likelihood, knee=knee))
    return gp


def _taking_tables(gp: Any, encoding: Encoding, rbm: Any, values: np.ndarray | None) -> Any:
    """Give a GP of features the table's encoding, which used to lie outside it."""
    if values is None:
        values = encoding.collapse(gp._examples.values[:, : len(encoding.owners)])
    columns = Columns(None, encoding, rbm, encoding.names)
    gp._examples = Examples.of(columns, values, np.ones(len(values)), False, {})
    gp.n_features_in_, gp.feature_names_in_ = len(encoding.names), np.array(encoding.names, object)
    gp.length_scale_ = gp._by_column(gp.length_scale_, np.inf)
    if getattr(gp, "time", None) is not None:
        gp.time = encoding.names[encoding.owners[gp.time]]
    return gp


def _table_model(model: TableModel, rbm: Any, examples: Any, scored: dict | None) -> TableModel:
    """Ask again the model that was scored: a stored one, or this one before its last rows."""
    gp = _taking_tables(model.gp, encoding_of(model.encoder), rbm, examples)
    summary = model._summary
    if summary is None or (held := summary.held_out) is None or scored is None:
        return model
    if not len(held.y):
        return replace(model, _summary=replace(summary, held_out=replace(held, is_forecast=True)))
    if "gp" in scored:
        gp = _taking_tables(scored["gp"], scored["encoding"], scored["rbm"], examples)
    else:
        gp, rows = copy(gp), gp._model.rows.first(scored.pop("n_rows"))
        gp._model = replace(gp._model, rows=rows, **scored).conditioned(Engine())
    y = np.searchsorted(gp.classes_, held.y) if is_classifier(gp) else held.y
    with warnings.catch_warnings(action="ignore"):
        said = reporting.answers(gp, Parsed(held.values), held.about, y=y)
    held = replace(held, y=y, said=said, is_forecast=scored.get("in_time", False))
    return replace(model, _summary=replace(summary, held_out=held))


def _with_model_of_labels(states: Any) -> Any:
    """Version 2 kept each state's labels. Learn their model from a sequence that those imply."""
    # A GP's commands start sooner without the mcRBM.
    from phimap.mcrbm.states.logistic import label_model
    from phimap.mcrbm.states.sequences import Succession

    rng, path = np.random.default_rng(0), [0]
    for chance in rng.random(_MOST_ROWS * 5):
        path.append(int((states.transition_matrix_[path[-1], :-1].cumsum() < chance).sum()))
    shares = (counts := states.table_ + 1e-9) / counts.sum(axis=1, keepdims=True)
    labels = rng.multinomial(1, shares[path]).argmax(axis=1)
    codes = rng.binomial(1, states.codes_[path])
    order = Succession.of(len(path))
    states._of_labels = label_model(codes, order, np.array(path), labels, len(states.classes_))
    return states


SCHEMAS = {
    "earlier_markov": Schema(object, dict, _with_model_of_labels),
    "earlier_gp": Schema(object, dict, _with_examples),
    "earlier_table_model": Schema(object, dict, _table_model),
}
