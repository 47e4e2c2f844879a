"""Spatial branch and bound on an expression graph."""
