"""Compiling needs no writable folder, and takes nothing from a timeout."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numba
from numba.core import event

import standoff
from standoff._core import clock as clock_module

# A function is only attacked, which needs few kernels.
MEASURE_AND_REPORT = """
import standoff

result = standoff.measure(lambda X: X[:, 0] > 1, [[0.0, 1.0], [3.0, 2.0]], queries=200)
assert (result.upper < 3).all() and "site" in standoff.__file__
standoff.report(result, "report.html")
"""


def test_a_read_only_install_with_no_home_works_and_warns_once(tmp_path):
    package, home = tmp_path / "site" / "standoff", tmp_path / "home"
    shutil.copytree(
        Path(standoff.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # Root may write anywhere, but nobody can make a folder where a file is.
    for init in list(package.rglob("__init__.py")):
        (init.parent / "__pycache__").touch()
    home.touch()
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_", "MPL"))}
    run = subprocess.run(
        [sys.executable, "-W", "always::UserWarning", "-c", MEASURE_AND_REPORT],
        env=kept | {"HOME": str(home), "PYTHONPATH": str(package.parent)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("set NUMBA_CACHE_DIR") == 1
    assert "<img" in (tmp_path / "report.html").read_text()


def test_the_clock_stands_from_the_first_compiler_to_the_last(monkeypatch):
    time = SimpleNamespace(now=100.0, perf_counter=lambda: time.now)
    monkeypatch.setattr(clock_module, "time", time)
    clock = clock_module._Clock()
    steps = [clock.on_start, clock.on_start, clock.on_end, clock.on_end, clock.on_end]
    readings = []
    for step in steps:
        time.now += 1
        step(None)
        readings.append(clock.read())
    assert readings == [101, 101, 101, 101, 102]


def test_numba_stops_the_clock_on_any_thread():
    class Watcher(event.Listener):
        def on_start(self, _):
            readings.append(clock_module.clock())

        on_end = on_start

    def double(value):
        return 2 * value

    readings, compiled = [], numba.njit(double)
    with event.install_listener("numba:compile", Watcher()):
        thread = threading.Thread(target=compiled, args=[1.0])
        thread.start()
        thread.join()
    assert len(readings) == 2
    assert readings[0] == readings[1] < clock_module.clock()
