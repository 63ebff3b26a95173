"""Agents composed like layers, with Lagent's API. See `agents`, `actions`, `llms`, `memory`, `prompts` and `schema`."""

from typing import TYPE_CHECKING

from convo.runtime._imports import lazy_exports

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, {})
