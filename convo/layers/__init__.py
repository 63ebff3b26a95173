"""Agents composed like layers, with Lagent's API. See `agents`, `actions`, `llms`, `memory`, `prompts` and `schema`."""

from typing import TYPE_CHECKING

from convo.layers._lagent_names import find_lagent_modules as _find_lagent_modules
from convo.runtime._imports import lazy_exports

_find_lagent_modules()

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, {})
