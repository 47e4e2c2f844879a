"""The exact k-NN solver, and the triangle-inequality bound for other metrics."""
