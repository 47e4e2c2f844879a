"""Readers: each library's layout into `Nodes` and an `Aggregation`, and those into a form."""
