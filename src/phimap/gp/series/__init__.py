"""A target in time alone: a Markov kernel, whose settings a Kalman filter weighs."""
