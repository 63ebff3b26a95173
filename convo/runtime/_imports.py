"""Imports put off until first use, which keeps start-up quick and heavy packages optional."""

import gc
import importlib
import sys
from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import Any

from convo.runtime._errors import MissingExtraError
from convo.runtime._left_out import LEFT_OUT_NAMES, stand_in


def lazy_exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module `__getattr__` that finds each name in its home module, and any other name as a submodule."""

    def load(name: str) -> Any:
        if name in homes:
            value = getattr(importlib.import_module(homes[name]), name)
            setattr(sys.modules[package], name, value)
            return value
        if not name.startswith("_") and hasattr(sys.modules[package], "__path__"):
            try:
                return importlib.import_module(f"{package}.{name}")
            except ModuleNotFoundError as error:
                if error.name != f"{package}.{name}":
                    raise
        if f"{package}.{name}" in LEFT_OUT_NAMES:
            return vars(sys.modules[package]).setdefault(name, stand_in(f"{package}.{name}"))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load


@cache
def import_large(module: str) -> ModuleType:
    """Import with the garbage collector paused, since it would search the new classes over and over for nothing."""
    if module in sys.modules:
        return importlib.import_module(module)  # which waits if another thread is still importing it
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        if not gc.get_freeze_count():  # unless the program froze objects itself, move all to the oldest generation
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # Words follow the command, since a full stop would be copied with it.
        advice = f"Run {install_command(extra)} to install it."
        raise MissingExtraError(f"{purpose} needs the '{extra}' extra ({error.name} is missing). {advice}") from None


def install_command(extra: str) -> str:
    """The command that adds an extra to this very installation, which came from a clone, a wheel or a git URL."""
    import json
    from importlib import metadata, util

    # uv makes environments that have no pip.
    pip = f'"{sys.executable}" -m pip install' if util.find_spec("pip") else f'uv pip install -p "{sys.executable}"'
    try:
        origin = json.loads(metadata.distribution("convo-agents").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    if origin:
        # Both take an installed distribution as satisfying its name, and add only what the extra lacks.
        return f'{pip} "convo-agents[{extra}]"'
    return f'{pip} ".[{extra}]" (from a clone of convo)'
