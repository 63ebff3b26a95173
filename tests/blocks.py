"""Helpers for the tests of executors."""

import textwrap
import time

from convo.coding import CodeBlock


def run(executor, code, language="python"):
    return executor.execute_code_blocks([CodeBlock(textwrap.dedent(code).strip(), language)])


def wait_for(path):
    while not path.exists():
        time.sleep(0.01)
