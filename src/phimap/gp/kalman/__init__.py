"""The Kalman filter, and the model of a series that it weighs."""
