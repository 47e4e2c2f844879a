"""The families of models. Each folder holds its form, its reader, its solver and its checker."""
