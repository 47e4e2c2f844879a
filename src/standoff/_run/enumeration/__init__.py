"""Proof by enumeration: the model's own answer to every change under a bound.

It needs no form, so it serves black boxes. It does need a model that always gives one input the
same answer. The changes are listed in `_domains/neighbourhood.py`, and the searches that choose
among them are in `_families/blackbox/`.

check.py        the checker, which asks about every change again
enumerator.py   runs the searches of many rows, within their queries and time
margins.py      one call of the model, read as outcomes and margins
repeats.py      asks some questions again, to find random answers and near-ties
"""
