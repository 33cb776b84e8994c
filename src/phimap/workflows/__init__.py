"""What the command line does, as plain Python: from a table to a model and its scores."""
