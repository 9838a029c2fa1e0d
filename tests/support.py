"""Helpers for tests of every package."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
SAMPLES = REPOSITORY / "tests" / "samples"


def soak_count(short, full):
    """Return the full count under `make soak`, and the short one in CI."""
    return full if os.environ.get("PYLUCAS_SOAK") == "1" else short
