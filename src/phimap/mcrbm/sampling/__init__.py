"""Markov chains on the model, and what is estimated from them."""
