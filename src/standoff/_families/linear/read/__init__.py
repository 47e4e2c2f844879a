"""From a fitted model to its form."""
