"""Migrations of the GPs."""

from collections.abc import Callable
from functools import partial

from phimap.storage.migrations.common import estimator_from_1
from phimap.storage.tree import Record

_GP = """_model _tuned_under _is_flat features_ coef_ kernel_ length_scale_ signal_variance_
    noise_variance_ prior_mean_ log_marginal_likelihood_value_ choices_"""

FROM_1: dict[str, Callable[[Record], Record]] = {
    "GPRegressor": partial(estimator_from_1, attributes=f"{_GP} _calibration outliers_"),
    "GPClassifier": partial(estimator_from_1, attributes=f"{_GP} classes_ _link"),
}
