"""Likelihoods: how a target depends on the latent function, and what normal rows stand for it."""
