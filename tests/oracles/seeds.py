"""Property tests run on these seeds. Set STANDOFF_SEEDS for a longer hunt."""

import os

SEEDS = range(int(os.environ.get("STANDOFF_SEEDS", "6")))
