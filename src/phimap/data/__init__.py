"""Rows from arrays, files and clusters, and tables as numbers."""
