"""Bound propagation neuron by neuron, which the compiled search and its replay share."""
