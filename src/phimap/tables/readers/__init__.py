"""From a file to frames of cells."""
