"""From recordings to an mcRBM and its states."""
