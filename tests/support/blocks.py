"""Helpers for the tests of executors."""

import os
import subprocess
import sys
import textwrap
import time
from unittest.mock import patch

import filelock

from convo.coding import CodeBlock
from convo.coding._sandbox import sandbox_problem


def back_end_problem(name):
    with patch.dict(os.environ, CONVO_SANDBOX=name):
        return sandbox_problem()


def run(executor, code, language="python"):
    return executor.execute_code_blocks([CodeBlock(textwrap.dedent(code).strip(), language)])


def wait_for(path):
    while not path.exists():
        time.sleep(0.01)


def lock_is_freed_by_a_kill(source, work):
    """Kills a program once its code has made the file "on", and waits for that code to let go of the file "lock"."""
    with subprocess.Popen([sys.executable, "-c", source]) as program:
        try:
            while program.poll() is None and not (work / "on").exists():
                time.sleep(0.01)
            assert program.poll() is None
        finally:
            program.kill()
    with filelock.FileLock(work / "lock", timeout=20) as lock:
        return lock.is_locked
