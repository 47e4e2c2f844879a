"""The alternatives of a run: why the rows' lists end, and the plans of the first few."""

from typing import Any

import numpy as np

from standoff._report.run import Run, name

_ROWS_SHOWN, _LONGEST = 8, 400


def plans_of(run: Run) -> dict[str, Any] | None:
    result = run.result
    if (plans := result.alternatives) is None:
        return None
    rows = plans._rows_to_flip()
    having = rows[np.isfinite(result.upper[rows])]
    lines = [
        (run.row_name(row), number, name(plan.changes, _LONGEST), plan)
        for row in having[:_ROWS_SHOWN].tolist()
        for number, plan in enumerate(plans[row], 1)
    ]
    return {"summary": [*plans._summary()], "lines": lines, "more": len(having[_ROWS_SHOWN:])}
