"""AutoGen's import paths for what can be added to an agent."""

from convo.runtime._imports import lazy_exports

__getattr__ = lazy_exports(__name__, {})  # submodules are attributes, as in AutoGen
