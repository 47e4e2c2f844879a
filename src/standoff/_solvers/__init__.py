"""From a form and a threat to brackets."""

from functools import partial
from typing import Any

from standoff._solvers.curved import CurvedSolver
from standoff._solvers.linear.solver import LinearSolver
from standoff._solvers.network.solver import NetworkSolver
from standoff._solvers.ranking.solver import RankingSolver
from standoff._solvers.shells import ShellsSolver
from standoff._solvers.trees.solver import TreesSolver
from standoff._solvers.words.counts import CountSolver
from standoff._solvers.words.solver import WordSolver

# By the form's `method`. Each is made from a form, rules and workers, and has `solve(task)`.
SOLVERS: dict[str, Any] = {
    "ranking": RankingSolver,
    "shells": ShellsSolver,
    "linear": LinearSolver,
    "curved": CurvedSolver,
    "trees": TreesSolver,
    "network": NetworkSolver,
}
SOLVERS |= {"words": WordSolver, "counts": partial(CountSolver, SOLVERS)}
