"""Tools for the workers under test. Each notes its call in a file, and waits there while the test says so."""

import os
import time
from pathlib import Path

from convo import Tool


def _double(job: int, step: int, number: int) -> int:
    """Double a number."""
    with Path("calls").open("a") as calls:
        calls.write(f"{job} {step} {os.getpid()}\n")
    while Path(f"hold-{step}").exists():
        time.sleep(0.5)
    return 2 * number


double = Tool(_double, name="double", idempotent=True)
double_once = Tool(_double, name="double_once")
