"""Property tests run on these seeds. Set STANDOFF_SEEDS for a longer hunt."""

import os

SEEDS = range(int(os.environ.get("STANDOFF_SEEDS", "4")))
FEW_SEEDS = SEEDS[: max(1, len(SEEDS) // 2)]  # for tests that already run over many models
