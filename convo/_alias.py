"""Makes another framework's import paths lead to convo's own modules."""

import importlib
import importlib.util
import sys
import warnings
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from convo.runtime._left_out import explain_later_packages

_PACKAGES = {"autogen": "convo", "pyautogen": "convo", "lagent": "convo.layers"}


def alias_autogen() -> None:
    """Make `import autogen`, `import lagent` and their submodules give convo here, even if those are installed."""
    if not any(isinstance(finder, _AliasImporter) for finder in sys.meta_path):
        sys.meta_path.insert(0, _AliasImporter())
    explain_later_packages()
    for name, module in list(sys.modules.items()):
        if (real := _real_name(name)) and module is not sys.modules.get(real):
            del sys.modules[name]
            if module is not None and name in _PACKAGES:
                warnings.warn(f"{name} was already imported. Run your imports again to get convo's.", stacklevel=2)


def _real_name(name: str) -> str | None:
    top, dot, rest = name.partition(".")
    return _PACKAGES[top] + dot + rest if top in _PACKAGES else None


class _AliasImporter(Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        real = _real_name(name)
        if real is None or (found := importlib.util.find_spec(real)) is None:
            return None
        return ModuleSpec(name, self, origin=found.origin, is_package=found.submodule_search_locations is not None)

    def exec_module(self, module: ModuleType) -> None:
        # An import yields whatever is in sys.modules afterwards, so the real module keeps its own name and spec.
        sys.modules[module.__name__] = importlib.import_module(str(_real_name(module.__name__)))
