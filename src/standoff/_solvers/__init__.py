"""From a form and a threat to brackets."""

from typing import Any

from standoff._solvers.curved import CurvedSolver
from standoff._solvers.linear.solver import LinearSolver
from standoff._solvers.ranking.solver import RankingSolver
from standoff._solvers.shells import ShellsSolver

# By the form's `method`. Each is made from a form, rules and workers, and has `solve(task)`.
SOLVERS: dict[str, Any] = {
    "ranking": RankingSolver,
    "shells": ShellsSolver,
    "linear": LinearSolver,
    "curved": CurvedSolver,
}
