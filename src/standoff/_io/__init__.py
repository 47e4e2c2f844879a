"""Data, model, threat and result files. Opening a file never runs its code.

`data` and `texts` tell a file's format from its content, and call that format's reader. A table of
any format (`delimited`, `stored_tables`) becomes a `cells.Grid`; `layout` finds its header and
columns, and `table` parses them. `models` loads a model once `model_checks` or `model_boosters`
has validated it. `results` and `export` write a run, and every write goes through `writing`.
"""
