"""Gaussian processes as a linear model in φ, plus a correction for what φ misses."""
