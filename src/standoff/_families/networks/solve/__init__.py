"""Attacks and verification for neural networks."""
