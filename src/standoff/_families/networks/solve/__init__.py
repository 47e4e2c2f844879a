"""Attacks and proofs for neural networks."""
