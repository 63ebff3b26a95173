"""All that the importable convo offers. Run as a module, it writes that into the folder that is named."""

import importlib
import inspect
import sys
from pathlib import Path

import convo
from convo.cli._main import commands
from convo.runtime._errors import Halt
from convo.service import create_app
from import_rules import module_files
from public_surface.commands_and_routes import command_surface, route_surface
from public_surface.python_api import python_surface
from public_surface.text import to_text


def convo_surface():
    app = create_app(lambda folder: None, tokens=["a-token-that-is-never-used"])
    return python_surface(convo) | command_surface(commands, "convo") | route_surface(app)


def journalled_errors():
    """The path of each error class that a journal can hold, as it is written there. Imports their modules."""
    outside_any_run = ("convo.__main__", "convo.cli", "convo.service")
    names = [name for name in module_files(Path(convo.__file__).parent) if not name.startswith(outside_any_run)]
    return sorted(
        f"{name}:{kind.__name__}"
        for name in names
        for kind in set(filter(inspect.isclass, vars(importlib.import_module(name)).values()))
        if issubclass(kind, Exception) and kind.__module__ == name
        # Any other Halt leaves its step unfinished, not failed.
        if not issubclass(kind, Halt) or kind in convo.BudgetExceeded.__mro__
    )


if __name__ == "__main__":
    files = {"surface.txt": to_text(convo_surface()), "errors.txt": "\n".join(journalled_errors()) + "\n"}
    Path(sys.argv[1]).mkdir()
    for name, text in files.items():
        Path(sys.argv[1], name).write_text(text)
