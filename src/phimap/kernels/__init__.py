"""Kernels: their values, and their derivatives for tuning."""
