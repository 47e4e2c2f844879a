"""Re-proving lower bounds from a form and a certificate. Nothing here searches."""

from functools import partial
from typing import Any

from standoff._check.curved import CurvedChecker
from standoff._check.linear import LinearChecker
from standoff._check.network import NetworkChecker
from standoff._check.ranking import RankingChecker
from standoff._check.shells import ShellsChecker
from standoff._check.trees import TreesChecker
from standoff._check.words import CountChecker, WordChecker

# By the form's `method`. Each is made like a solver, and has `holds(task, lower, proofs)`.
CHECKERS: dict[str, Any] = {
    "ranking": RankingChecker,
    "shells": ShellsChecker,
    "linear": LinearChecker,
    "curved": CurvedChecker,
    "trees": TreesChecker,
    "network": NetworkChecker,
}
CHECKERS |= {"words": WordChecker, "counts": partial(CountChecker, CHECKERS)}
