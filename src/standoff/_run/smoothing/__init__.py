"""Randomised smoothing (Cohen, Rosenfeld and Kolter 2019): bounds from votes, for any model.

The smoothed model gives a row `x` the label that the base model most often gives `x + sigma * e`,
for standard normal `e`. If that label has a share `p > 1/2` of the votes, then it stays the winner
under every change `d` with `||d / sigma||_2 < Phi^-1(p)`. Samples bound `p` only up to a failure
probability, so nothing here is a proof, and no result of it is called one.

In reading order:

- `model.py`: `smooth`, and the smoothed model's `predict`.
- `subject.py`: which rows, threats and options suit it, and what a radius is under each threat.
- `votes.py`, `torch_votes.py`: drawing noise and counting votes, on the host or a module's device.
- `confidence.py`: from votes to a radius, and when sampling may stop.
- `certify.py`: `measure`'s part. `retest.py`: `check`'s part.
"""
