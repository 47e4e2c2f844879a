"""Nearest neighbours and centroids."""
