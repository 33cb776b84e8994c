"""The mean-covariance restricted Boltzmann machine.

Symbols: D visible values v; F factors C (D×F), pooled by P (F×N, entries ≤ 0) into N covariance
units h_c; M mean units h_m with weights W (D×M); biases b_c, b_m and b_v; precision λ.
"""
