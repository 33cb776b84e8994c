"""The GPs. In shapes, T counts targets and Z the rows' columns; `features` has the others."""

from typing import Any

from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.gp.calibration.blend import Blend
from phimap.gp.calibration.horizon import Horizon
from phimap.gp.calibration.link import Link
from phimap.gp.calibration.smearing import Smearing
from phimap.gp.calibration.variances import Calibration
from phimap.gp.classifier import GPClassifier
from phimap.gp.columns import Columns
from phimap.gp.examples import Examples
from phimap.gp.groups import Grouping
from phimap.gp.input_map import Carried, InputMap, Warp
from phimap.gp.kalman.model import Form, Population
from phimap.gp.likelihoods.bernoulli import Bernoulli
from phimap.gp.likelihoods.counts import Counts
from phimap.gp.likelihoods.lognormal import Lognormal
from phimap.gp.likelihoods.normal import Normal
from phimap.gp.likelihoods.power import Power
from phimap.gp.likelihoods.root import SquareRoot
from phimap.gp.likelihoods.softmax import Softmax
from phimap.gp.model import Model
from phimap.gp.places import Area, Coordinates, Place
from phimap.gp.posteriors.average import Draw
from phimap.gp.posteriors.base import Observed
from phimap.gp.posteriors.cells import Cells
from phimap.gp.posteriors.store import RowStore
from phimap.gp.posteriors.weights import Evidence
from phimap.gp.ranks import Ranks
from phimap.gp.regressor import GPRegressor
from phimap.gp.rows import Rows
from phimap.gp.series.growing import Growing
from phimap.gp.series.many import Catalogue
from phimap.gp.series.population import Drawn
from phimap.gp.settings import Given, Settings
from phimap.kernels.grouped import GroupEffects
from phimap.storage.schema import Schema, estimator, record

_GP = {
    "model": "_model",
    "given": "_given",
    "is_flat": "_is_flat",
    "features": "features_",
    "coef": "coef_",
    "kernel": "kernel_",
    "length_scale": "length_scale_",
    "signal_variance": "signal_variance_",
    "noise_variance": "noise_variance_",
    "prior_mean": "prior_mean_",
    "log_marginal_likelihood_value": "log_marginal_likelihood_value_",
    "choices": "choices_",
    "examples": "_examples",
    "coordinates": "coordinates_",
}


def _row_store(parts: tuple[Observed, ...], indexes: tuple[Index, ...] | None) -> RowStore:
    return RowStore(parts, tuple(Index(part.z) for part in parts) if indexes is None else indexes)


def _model_parts(model: Model) -> dict[str, Any]:
    """Factorisations are large, and quick to repeat. The cells' solutions are neither."""
    names = "settings basis correction n_neighbors rows evidence log_offset catalogue"
    return {name: getattr(model, name) for name in names.split()} | {"cells": model.cells(Engine())}


def _model(cells: Cells | None, catalogue: Catalogue | None, **parts: Any) -> Model:
    model = Model(**parts)
    if len(model.rows) and model.rows.parts[0].z.shape[1] != model.settings.inputs.width:
        raise ValueError("the rows have the wrong shape")
    if model.evidence is not None and len(model.evidence.precision) != model.phi.size:
        raise ValueError("the evidence has the wrong shape")
    if cells is not None and cells.members.shape != cells.alpha.shape[:2]:
        raise ValueError("the cells have the wrong shape")
    return model.conditioned(Engine(), cells, catalogue)


SCHEMAS = {
    "GPRegressor": estimator(
        GPRegressor,
        **_GP,
        calibration="_calibration",
        added_variance="_added_variance",
        has_exposure="_has_exposure",
        likelihood="likelihood_",
        horizon="_horizon",
        smearing="_smearing",
        correlation="_correlation",
        known_factor="_known_factor",
        gap_variances="_gap_variances",
        periods="periods_",
        outliers="outliers_",
        growing="_growing",
    ),
    "GPClassifier": estimator(
        GPClassifier, **_GP, classes="classes_", link="_link", blend="_blend"
    ),
    "warp": record(Warp, "columns", start="c", length="c", bend="c", scale="c"),
    "input_map": record(
        InputMap,
        "scaling",
        "warp",
        "directions",
        "stretch",
        "carried",
        "time",
        "cycles",
        "zone",
        "grouping",
        "ranks",
        "place",
    ),
    "coordinates": record(Coordinates, "across", "up", "are_degrees", "time"),
    "place": record(Place, "columns", "frame", center="k", axes="kk"),
    "area": record(Area, "across", "up", "are_degrees", low="c", high="c"),
    "ranks": record(Ranks, low="D", high="D", places="Dk", widths="Dk", heights="Dk", mix="D"),
    "carried": record(Carried, "transformer", "names", "scaling", own_sizes=True),
    "given": record(
        Given,
        *("kernel", "length_scale", "signal_variance", "noise_variance", "prior_mean"),
        *("white", "trend", "likelihood", "time", "periods", "is_date", "zone", "is_grouped"),
        *("horizon", "holidays", "crossed", "place"),
    ),
    "settings": record(
        Settings,
        *("inputs", "kernel", "noise", "parts", "likelihood", "draws", "effects", "population"),
        "horizon",
        mean="T",
        amplitude="T",
    ),
    "draw": record(Draw, "kernel", "deviations", "noise", "prior_variance", "effects"),
    "grouping": record(Grouping, "columns", "low", "extent", "crossed"),
    "group_effects": record(GroupEffects, "column", deviations="v"),
    "population": record(Population, "form", "is_relative", "widens"),
    "series_form": record(
        Form, "parts", "step", "span", "switches", "column", "priors", "n_typical", "typical"
    ),
    "catalogue": record(Catalogue, "drawn", "keys"),
    "drawn": record(Drawn, scores="gps", multiples="gs", jumps="gbj", log_likelihood="g"),
    "normal": record(Normal),
    "lognormal": record(Lognormal, "shift", "floor", "least", "knee"),
    "power": record(Power, "power", "shift", "typical", "bends", "lowest"),
    "square_root": record(SquareRoot),
    "counts": record(Counts, "knee"),
    "bernoulli": record(Bernoulli, "unit"),
    "softmax": record(Softmax, "unit"),
    "blend": record(Blend, "trees", "first_weight", "later_weight"),
    "growing": record(Growing, "rows", "n_tuned"),
    "rows": record(Rows, "exposure", "group", "censored", "error", X="nd", Y="nT", weights="n"),
    "observed": record(Observed, z="nZ", Y="nT", noise="n"),
    "index": record(Index, "members", rows="nZ"),
    "row_store": record(RowStore, "parts", "indexes", build=_row_store),
    "evidence": record(Evidence, "deviance", precision="mm", shift="mT"),
    "cells": record(Cells, "members", centres="cZ", alpha="cuT", theta="cmT"),
    "model": Schema(Model, _model_parts, _model),
    "columns": record(
        Columns, "medians", "encoding", "rbm", "names", "crossed", "label_column", "area"
    ),
    "examples": record(Examples, "columns", "size", "levels", values="nd", weights="n"),
    "calibration": record(
        Calibration, "noise", "typical", "low", "high", parameters="Tp", scores="nT"
    ),
    "smearing": record(Smearing, log_factor="T", large="T"),
    "horizon": record(Horizon, "last", "span", rates="p"),
    "link": record(Link, "noise", "typical", "high", "least", "precision", coefficients="p"),
}
