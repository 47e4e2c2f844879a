"""From a fitted model to its expression graph."""
