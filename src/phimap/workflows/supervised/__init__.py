"""From a table with a target to a scored GP."""
