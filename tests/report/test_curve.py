"""The curve never overstates safety, and the page never rounds toward it."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from matplotlib.figure import Figure

from standoff._core.figures import at_least, at_most, in_full, share_down, share_up
from standoff._result.origin import Origin
from tests.report.pages import made


def random_result(rows, seed):
    random = np.random.default_rng(seed)
    lower = random.exponential(size=rows) * 10.0 ** random.integers(-9, 9)
    lower[: rows // 3] = random.choice([0, *lower[-3:], np.inf], rows // 3)
    upper = lower + random.choice([0, 0, lower[-1], np.inf], rows)
    evidence = random.choice(["certificate", "solver"], rows).astype(object)
    return made(lower, upper, y=(random.random(rows) < 0.1).astype(int), evidence=evidence)


def drawn(result):
    ax = result.plot(Figure().add_subplot())
    assert all(line.get_drawstyle() == "steps-post" for line in ax.lines[:2])
    return {line.get_label(): line.get_data() for line in ax.lines}, ax


@pytest.mark.parametrize("rows", [1, 7, 200, 4000])
def test_the_drawn_band_holds_the_true_one_at_every_budget(rows):
    result = random_result(rows, rows)
    lines, _ = drawn(result)
    edges = lines["proven safe"][0]
    assert len(edges) <= 1002
    ends = np.concatenate([result.lower, result.upper])[:: 1 + rows // 100]
    budgets = np.concatenate([ends, np.nextafter(ends, 0), edges[::9], np.nextafter(edges[::9], 0)])
    slack = 0 if rows <= 200 else 0.01
    for budget in budgets[budgets < edges[-1]]:
        step = np.searchsorted(edges, budget, "right") - 1
        safe, unbroken = result.robust_accuracy(budget)
        assert safe - slack <= lines["proven safe"][1][step] <= safe
        assert unbroken <= lines["not broken by an attack"][1][step] <= unbroken + slack
        certified = np.mean((result.verdict(budget) == "safe") & (result.evidence != "solver"))
        shown = lines.get("with a certificate", lines["proven safe"])[1][step]
        assert certified - slack <= shown <= certified


def test_a_plot_ends_at_the_budget_of_the_run_with_the_verdicts_there():
    result = made([5, 5.001, 5.001, 70], [5, np.inf, np.inf, 70])
    lines, ax = drawn(replace(result, _origin=Origin(budget=5.0)))
    assert lines["budget"][0][0] == 5 < ax.get_xlim()[1] < 5.2
    assert np.transpose(lines["proven safe"]).tolist() == [[0, 1], [5, 0.75]]
    assert "with a certificate" not in lines


def test_a_plot_makes_its_own_axes():
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    ax = made([np.inf], [np.inf]).plot()
    plt.close(ax.figure)
    assert set(ax.lines[1].get_ydata()) == {1}


def test_figures_are_rounded_toward_caution():
    random = np.random.default_rng(0)
    sizes = [0, 0.3, 1, 0.99999999, 5e-324, 1.7e308, *10 ** random.uniform(-30, 30, 300)]
    for size in sizes:
        low, same, high = (float(f(size).replace(",", "")) for f in (at_least, in_full, at_most))
        assert size * 0.999 <= low <= size == same <= high <= size * 1.001
    for count, total in [(9999, 10_000), (1, 10**6), (29, 100), (2, 3), (0, 1), (7, 7)]:
        low, high = (Fraction(f(count, total)[:-1]) / 100 for f in (share_down, share_up))
        assert low <= Fraction(count, total) <= high <= low + Fraction(1, 1000)
    assert (share_down(9999, 10_000), share_down(29, 100)) == ("99.9%", "29.0%")
