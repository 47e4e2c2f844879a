"""Exact brackets for linear scores."""
