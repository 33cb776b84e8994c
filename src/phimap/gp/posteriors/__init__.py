"""Posteriors: what a model says of the function, once it has seen rows."""
