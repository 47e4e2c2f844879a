"""The steps of a pipeline, read as an affine map with a bound on its rounding error."""
