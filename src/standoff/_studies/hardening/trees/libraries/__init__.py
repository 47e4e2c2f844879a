"""Each library's settings for its trees, and how new trees are put into a fitted model.

A module has `settings(model, y)`, which is None if the grower cannot obey them, and
`install(model, rounds, routing)`, which replaces the model's trees in place.
"""
