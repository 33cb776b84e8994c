"""Watching new rows for departures from normal running."""
