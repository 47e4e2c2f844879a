"""The HTML report.

`page` renders `templates/` from a `run.Run`. `classes`, `columns` (or `messages`, for texts) and
`weakest` each work out the figures of their sections, and `pictures` draws.
"""
