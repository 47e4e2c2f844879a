"""`extract`: model extraction, or copying a model from its answers."""
