"""From a pipeline that takes texts to its form."""
