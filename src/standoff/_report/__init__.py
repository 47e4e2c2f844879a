"""The HTML report.

`page` renders `templates/` from a `run.Run`. `classes` works out the sections about labels,
`columns` (or `messages`, for texts) those about rows, `other_runs` those about further results,
and `pictures` draws.
"""
