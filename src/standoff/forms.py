"""What a reader returns: a fitted classifier or pipeline step, as plain arrays.

standoff composes it with the pipeline, bounds its rounding, and compares it with the real model.
"""

from standoff._families.linear.plain import Linear
from standoff._families.neighbors.plain import Neighbors
from standoff._families.trees.plain import Tree, Trees
from standoff._preprocess.affine import Affine

__all__ = ["Affine", "Linear", "Neighbors", "Tree", "Trees"]
