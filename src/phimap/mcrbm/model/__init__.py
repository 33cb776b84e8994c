"""The weights, their formulas, and the map from rows to visible values."""
