"""Helpers for the tests of executors."""

import subprocess
import sys
import textwrap
import time

import filelock

from convo.coding import CodeBlock


def run(executor, code, language="python"):
    return executor.execute_code_blocks([CodeBlock(textwrap.dedent(code).strip(), language)])


def wait_for(path):
    while not path.exists():
        time.sleep(0.01)


def lock_is_freed_by_a_kill(source, work):
    """Kills a program once its code has made the file "on", and waits for that code to let go of the file "lock"."""
    with subprocess.Popen([sys.executable, "-c", source]) as program:
        try:
            wait_for(work / "on")
        finally:
            program.kill()
    with filelock.FileLock(work / "lock", timeout=20) as lock:
        return lock.is_locked
