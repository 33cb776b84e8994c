"""The files and the preprocessing of the older Python 2 codes."""
