"""AutoGen's import paths for its add-ons."""

from convo.runtime._imports import lazy_exports

__getattr__ = lazy_exports(__name__, {})  # submodules are attributes, as in AutoGen
