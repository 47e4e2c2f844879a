"""Linear scores, and quadratic or kernel scores that are bounded through them."""
