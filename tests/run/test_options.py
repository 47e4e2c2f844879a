"""`budget`, `timeout`, `n_jobs`, `seed` and `progress`."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from standoff import measure
from tests.oracles.promises import assert_promises


@pytest.mark.parametrize(("k", "norm"), [(1, "l2"), (3, "l2"), (1, "linf")])
def test_a_budget_gives_the_verdicts_of_the_exact_answer(k, norm, digits):
    points, labels, inputs = digits
    model = KNeighborsClassifier(k).fit(points, labels)
    whole = measure(model, inputs, threat=norm, timeout=None)
    for budget in (0, np.median(whole.upper), 100):
        result = measure(model, inputs, threat=norm, budget=budget, timeout=None)
        assert_promises(result, model)
        np.testing.assert_array_equal(result.verdict(budget), whole.verdict(budget))
        assert set(result.status) <= {"decided", "closed"}


@pytest.mark.parametrize("timeout", [0, 0.002])
def test_a_short_timeout_only_widens_brackets(timeout, digits):
    points, labels, inputs = digits
    model = KNeighborsClassifier(5).fit(points, labels)
    whole, hurried = (measure(model, inputs[:5], timeout=limit) for limit in (None, timeout))
    assert_promises(hurried, model)
    assert (hurried.lower <= whole.upper).all()
    assert (hurried.upper >= whole.lower).all()
    assert set(hurried.status[~hurried.exact]) <= {"limit"}
    assert timeout > 0 or "Time ran out" in hurried.note[0]


def test_threads_do_not_change_closed_brackets(digits):
    points, labels, inputs = digits
    model = KNeighborsClassifier(3).fit(points, labels)
    first, again, threaded = (measure(model, inputs, timeout=None, n_jobs=n) for n in (1, 1, 2))
    np.testing.assert_array_equal(first.witness, again.witness)
    np.testing.assert_array_equal(first.lower, again.lower)
    np.testing.assert_allclose(first.upper, threaded.upper, rtol=1e-4)


@pytest.mark.parametrize("progress", [None, False, True])
def test_the_bar_is_drawn_on_request_and_on_standard_error(progress, blobs, capsys):
    measure(KNeighborsClassifier(1).fit(*blobs[:2]), blobs[2], progress=progress)
    printed = capsys.readouterr()
    assert (printed.out, "10/10" in printed.err) == ("", bool(progress))


ENDLESS = """
import threading, numpy as np, standoff
from sklearn.neighbors import KNeighborsClassifier
rows = np.random.default_rng(0).random((3004, 40))
model = KNeighborsClassifier(31).fit(rows[4:], rows[4:, 0] > 0.8)
standoff.measure(model, rows[:1], timeout=0.01)
threading.Timer(0.3, print, ["searching"], {"flush": True}).start()
standoff.measure(model, rows[:4], timeout=None)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_ends_a_search_that_would_not_end():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background jobs inherit an ignored SIGINT.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", listen + ENDLESS], **pipes) as search:
        try:
            assert search.stdout.readline() == "searching\n"
            search.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in search.communicate(timeout=60)[1]
        finally:
            search.kill()
