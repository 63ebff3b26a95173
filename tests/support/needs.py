"""Tests of real components are skipped, with the reason, where those are missing. In CI they fail instead."""

import os

import pytest


def needs(component, problem):
    if problem:
        give_up = pytest.fail if os.environ.get("CONVO_TESTS_REQUIRE_ALL") == "1" else pytest.skip
        give_up(f"needs {component}: {problem}")
