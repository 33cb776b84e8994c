"""What estimators call in place of scikit-learn's ``validate_data``."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from phimap.data.frames import times_as_numbers


def validate(
    estimator: Any, X: Any, y: Any = "no_validation", *, reset: bool = True, **checks: Any
) -> Any:
    """Do as ``validate_data`` does, for any library's frame, and with times in fixed units.

    Dates become days since 1970 and durations seconds. Later, such a column may also be given as
    those numbers; but a column that was fitted as numbers takes no dates.
    """
    numbers, kinds = times_as_numbers(X)
    if reset:
        estimator._time_columns = kinds
    fitted = getattr(estimator, "_time_columns", kinds)
    checked = validate_data(estimator, numbers, y, reset=reset, **checks)
    for j, kind in kinds.items():
        if fitted.get(j) != kind:
            raise ValueError(
                f"Column {numbers.columns[j]!r} holds {kind}s, and did not when the model was "
                "fitted. Give it as the numbers that it was then."
            )
    return checked


def is_clean(estimator: Any, X: Any) -> bool:
    """Say whether queries need no `validate`, which takes as long as predicting a few of them."""
    return (
        type(X) is np.ndarray
        and X.dtype == np.float64
        and X.shape[1:] == (getattr(estimator, "n_features_in_", None),)
        and not hasattr(estimator, "feature_names_in_")
        and bool(X.size and np.isfinite(X).all())
    )


def time_columns(estimator: Any) -> dict[int, str]:
    """Give the places of the columns that were a "date" or a "duration" in the fit."""
    return getattr(estimator, "_time_columns", {})


def check_columns(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record or check the columns' number, names and kinds, without reading their rows."""
    if len(X.shape) != 2 or not X.shape[1]:
        raise ValueError(
            f"X has the shape {X.shape}, and needs rows and at least one column. Reshape a single "
            "column with X[:, None]."
        )
    if hasattr(X, "npartitions"):  # Dask's
        top = X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1]), X.dtype)
    else:
        top = X[:1]
    validate(estimator, top, reset=reset, skip_check_array=True)
