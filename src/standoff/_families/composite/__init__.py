"""Models made of other models: cut-offs, votes among classes, and several labels."""
