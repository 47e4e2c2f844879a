"""CatBoost (Prokhorenkova and others, 2018): trees that split on counters of categories.

A counter, or CTR, is a statistic of the training rows that agree with a row in some categorical
columns and on some thresholds. So a split may be a condition on several columns at once.

Read stored.py for the model's parts, counters.py for their values, and trees.py for the form.
cbm.py decodes the library's format, and categories.py finds names for the hashes that it keeps.
"""
