"""From a fitted regressor to a decision: slopes, whole functions, left-out rows, suggestions."""
