"""Helpers for tests of every package."""

import os
import sys
import time
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
NO_EMULATOR = "builds kernels for the CPU with g++, which tests nothing of the operating system"
REPOSITORY = Path(__file__).parents[1]
SAMPLES = REPOSITORY / "tests" / "samples"


def soak_count(short, full):
    """Return the full count under `make soak`, and the short one in CI."""
    return full if os.environ.get("PYLUCAS_SOAK") == "1" else short


STRIDE = soak_count(4 if IS_WINDOWS else 1, 1)
"""Everything is slower under Wine, so there a long test of many alike cases takes only every fourth."""


def insist(call, *arguments):
    """Call again, as a user would, if Windows refuses because pylucas is renaming or reading the file just then."""
    deadline = time.monotonic() + 30 * IS_WINDOWS
    while True:
        try:
            return call(*arguments)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.002)
