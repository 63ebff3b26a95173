"""Tests of real components are skipped, with the reason, where those are missing. In CI they fail instead."""

import os

import pytest

from convo.knowledge._embedders import LocalEmbedder
from convo.runtime._errors import MissingExtraError


def needs(component, problem):
    if problem:
        give_up = pytest.fail if os.environ.get("CONVO_TESTS_REQUIRE_ALL") == "1" else pytest.skip
        give_up(f"needs {component}: {problem}")


def needs_the_local_embedder():
    try:
        LocalEmbedder()
    except MissingExtraError as error:
        needs("the local embedder", error)
