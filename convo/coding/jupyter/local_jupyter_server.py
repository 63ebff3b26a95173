"""AutoGen's import path for these names."""

from convo.coding.jupyter._servers import LocalJupyterServer

__all__ = ["LocalJupyterServer"]
