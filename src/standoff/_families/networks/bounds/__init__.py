"""Neural networks: their layers, their neurons, and the bounds that solver and checker share."""
