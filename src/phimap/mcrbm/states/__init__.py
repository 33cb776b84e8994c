"""From codes to states."""
