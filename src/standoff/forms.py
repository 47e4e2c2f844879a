"""What a reader returns: a fitted classifier or pipeline step, as plain arrays.

standoff composes it with the pipeline, bounds its rounding, and compares it with the real model.
"""

from standoff._families.linear.plain import Linear
from standoff._preprocess.affine import Affine

__all__ = ["Affine", "Linear"]
