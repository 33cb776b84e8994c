"""What held-out rows correct in a posterior: its variances, and its probabilities."""
