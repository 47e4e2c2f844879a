"""When a search may stop, in terms that kernels can use."""

from standoff._search.task import Stop

FINISHED, DECIDED, OUT_OF_TIME, OUT_OF_MEMORY = map(
    int, (Stop.FINISHED, Stop.DECIDED, Stop.TIME, Stop.MEMORY)
)
PAST_BUDGET = 1 + 1e-3  # a proof aims this far, so that its rounding leaves it above the budget


def kernel_budget(budget: float | None) -> float:
    """Return the budget, or a negative number for none."""
    return -1.0 if budget is None else budget
