"""The GPs. In shapes, T is the number of targets; `features` has the other letters."""

from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.gp.calibration import Calibration
from phimap.gp.candidates import Candidate
from phimap.gp.classifier import GPClassifier
from phimap.gp.exact import ExactPosterior
from phimap.gp.input_map import InputMap, Warp
from phimap.gp.kept import Kept
from phimap.gp.link import Link
from phimap.gp.local import LocalPosterior
from phimap.gp.model import Model, Snapshot
from phimap.gp.posterior import Evidence, LinearPosterior, Observed, Weights
from phimap.gp.regressor import GPRegressor
from phimap.gp.settings import Settings
from phimap.storage.schema import estimator, record

_GP = {
    "model": "_model",
    "tuned_under": "_tuned_under",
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

SCHEMAS = {
    "GPRegressor": estimator(GPRegressor, **_GP, calibration="_calibration", outliers="outliers_"),
    "GPClassifier": estimator(GPClassifier, **_GP, classes="classes_", link="_link"),
    "warp": record(Warp, "columns", start="c", length="c", bend="c", scale="c"),
    "input_map": record(InputMap, "scaling", "warp", "directions", "stretch"),
    "candidate": record(Candidate, "inputs", "kernel", "ties", "unit", theta="p", bounds="pb"),
    "settings": record(Settings, "inputs", "kernel", "noise", "candidate", mean="T", amplitude="T"),
    "observed": record(Observed, z="nW", Y="nT", noise="n"),
    "index": record(Index, "members", rows="nW"),
    "kept": record(Kept, "parts", "indexes"),
    "evidence": record(Evidence, "deviance", precision="MM", shift="MT"),
    # Factorisations are large, and quick to repeat.
    "weights": record(Weights, "evidence", build=Weights.of),
    "exact_posterior": record(
        ExactPosterior,
        "kernel",
        "rows",
        build=lambda **of: ExactPosterior.fit(**of, engine=Engine()),
    ),
    "linear_posterior": record(LinearPosterior, "basis", "weights", "add_residual"),
    "local_posterior": record(LocalPosterior, "basis", "weights", "rows", "n_neighbors"),
    "model": record(
        Model, "settings", "basis", "correction", "n_neighbors", "posterior", "log_offset"
    ),
    "mark": record(Snapshot, "n_rows", "evidence", "log_offset"),
    "calibration": record(
        Calibration, "noise", "typical", "least", "reach", parameters="Tp", scores="nT"
    ),
    "link": record(Link, "noise", "typical", "reach", coefficients="p"),
}
