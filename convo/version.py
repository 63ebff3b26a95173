"""AutoGen's import path for these names."""

from convo import __version__

__all__ = ["__version__"]
