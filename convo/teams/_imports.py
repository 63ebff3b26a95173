"""Finds the function that a team file names."""

import importlib.util
import pkgutil
import sys
import threading
import zlib
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from convo.runtime._errors import ConfigError

_lock = threading.RLock()


def import_function(path: str, folder: Path) -> Callable[..., Any]:
    """`path` is `file.py:name`, `package.module:name` or `package.module.name`. A file in `folder` comes first."""
    module, _, name = path.rpartition(":" if ":" in path else ".")
    if not module or not all(part.isidentifier() for part in name.split(".")) or path.endswith(".py"):
        raise ConfigError("name a function, as in tools.py:search or package.module:search")
    file = folder / (module if module.endswith(".py") else f"{module}.py")
    if module.endswith(".py") and not file.is_file():
        raise ConfigError(f"there is no file {file}")
    with _lock:
        sys.path.insert(0, str(file.parent))  # as for a script, so that the file can import its neighbours
        try:
            found = reduce(getattr, name.split("."), _run_once(file)) if file.is_file() else pkgutil.resolve_name(path)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"importing it failed with {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(str(file.parent))
    if not callable(found):
        raise ConfigError(f"this is not a function, but a value of type {type(found).__name__}")
    return cast("Callable[..., Any]", found)


def _run_once(file: Path) -> ModuleType:
    """The name depends on the whole path, since two teams may each have a tools.py."""
    name = f"{file.stem}_{zlib.crc32(bytes(file.resolve())):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
