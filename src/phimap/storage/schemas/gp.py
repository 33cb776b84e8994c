"""The GPs. In shapes, T is the number of targets; `features` has the other letters."""

from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.gp.calibration.link import Link
from phimap.gp.calibration.variances import Calibration
from phimap.gp.classifier import GPClassifier
from phimap.gp.input_map import InputMap, Warp
from phimap.gp.model import Model, Snapshot
from phimap.gp.posteriors.base import Observed
from phimap.gp.posteriors.store import RowStore
from phimap.gp.posteriors.weights import Evidence
from phimap.gp.regressor import GPRegressor
from phimap.gp.settings import Given, Settings
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.parameters import Parameter
from phimap.storage.schema import estimator, record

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
}


def _row_store(parts: tuple[Observed, ...], indexes: tuple[Index, ...] | None) -> RowStore:
    return RowStore(
        parts, tuple(Index.of(part.z) for part in parts) if indexes is None else indexes
    )


SCHEMAS = {
    "GPRegressor": estimator(GPRegressor, **_GP, calibration="_calibration", outliers="outliers_"),
    "GPClassifier": estimator(GPClassifier, **_GP, classes="classes_", link="_link"),
    "warp": record(Warp, "columns", start="c", length="c", bend="c", scale="c"),
    "input_map": record(InputMap, "scaling", "warp", "directions", "stretch"),
    "given": record(
        Given, "kernel", "length_scale", "signal_variance", "noise_variance", "prior_mean", "white"
    ),
    "parameter": record(Parameter, "log", "low", "high", "ties"),
    "candidate": record(Candidate, "inputs", "kernel", "parameters", "unit"),
    "settings": record(Settings, "inputs", "kernel", "noise", "candidate", mean="T", amplitude="T"),
    "observed": record(Observed, z="nW", Y="nT", noise="n"),
    "index": record(Index, "members", rows="nW"),
    "row_store": record(RowStore, "parts", "indexes", build=_row_store),
    "evidence": record(Evidence, "deviance", precision="MM", shift="MT"),
    # Factorisations are large, and quick to repeat.
    "model": record(
        Model,
        *("settings", "basis", "correction", "n_neighbors", "rows", "evidence", "log_offset"),
        build=lambda **parts: Model(**parts).conditioned(Engine()),
    ),
    "snapshot": record(Snapshot, "n_rows", "evidence", "log_offset"),
    "calibration": record(
        Calibration, "noise", "typical", "low", "high", parameters="Tp", scores="nT"
    ),
    "link": record(Link, "noise", "typical", "high", coefficients="p"),
}
