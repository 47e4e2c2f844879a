"""The exact solver for models that rank rows and vote: nearest neighbours and centroids."""
