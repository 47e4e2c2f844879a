"""No change to a certificate makes the checker accept a bound that is too high."""

from dataclasses import replace

import numpy as np
import pytest

import standoff
from standoff import StandoffError, Threat
from tests.oracles.promises import ORDERS
from tests.oracles.trees import fitted


@pytest.fixture(scope="module", params=[(n, t) for n in ORDERS for t in (None, 2)])
def solved(request, blobs):
    model = fitted("shallow forest", *blobs[:2], n_estimators=15, max_depth=5)
    norm, target = request.param
    row = blobs[2][model.predict(blobs[2]) == 0][:1]
    return model, standoff.measure(model, row, threat=Threat(norm, target=target), timeout=None)


def overstated(result, **parts):
    """Claim more than the witness allows, and hide the witness."""
    return replace(
        result,
        lower=result.upper * 1.001,
        upper=np.full(1, np.inf),
        _certificates=replace(result._certificates, **parts),
    )


def test_the_true_proof_holds_after_a_save(solved, tmp_path):
    model, result = solved
    standoff.save(result, tmp_path / "run")
    assert standoff.check(standoff.load(tmp_path / "run"), model, strict=True) == (1, 0)


def test_no_forged_proof_holds_for_too_high_a_bound(solved):
    (model, result), random = solved, np.random.default_rng(0)
    steps, units = result._certificates.steps, result._certificates.weights
    forgeries = [{}, {"step_starts": np.zeros(2, int)}]
    forgeries += [{"weights": units * factor} for factor in (2, 2.0**-30, 3, -1, np.nan, np.inf)]
    for value in (-1, 0, 1, 2, 2**30, 2**31 - 1, -(2**31)):
        forged = steps.copy()
        forged[random.integers(min(len(steps), 40), size=2)] = value
        forgeries.append({"steps": forged})
    for parts in forgeries:
        with pytest.raises(StandoffError, match="certificate does not prove"):
            standoff.check(overstated(result, **parts), model)


def test_another_forest_is_told_apart(solved, blobs):
    with pytest.raises(StandoffError, match="another model"):
        standoff.check(solved[1], fitted("shallow forest", *blobs[:2]))
