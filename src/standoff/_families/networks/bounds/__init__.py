"""Bound propagation, which the solver and the checker share."""
