"""Backends, BLAS calls, threads, memory budgets and progress."""
