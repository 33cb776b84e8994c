"""From a table of runs to the runs to make next."""
