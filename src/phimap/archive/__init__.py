"""A versioned file of arrays and JSON."""
