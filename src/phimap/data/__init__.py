"""Chunks of numbers from arrays, memory maps and Dask, and files that are written whole."""
