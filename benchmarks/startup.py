"""How long the command takes to print its help, and to compile on its first run."""

import os
import subprocess
import sys
import tempfile

from harness import fastest, heading, line, timed


def run(*words, **environment):
    command = [sys.executable, "-m", "standoff", *words]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        first, second = (timed(lambda: run("demo", NUMBA_CACHE_DIR=cache))[0] for _ in range(2))
    heading("`--help`, s", "First `demo`, s", "Second `demo`, s", "Compilation, s")
    line(fastest(lambda: run("--help"), seconds=2)[0], first, second, first - second)
