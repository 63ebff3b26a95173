"""AutoGen's import path for these names."""

from convo.coding.jupyter._servers import JupyterConnectionInfo
from convo.runtime._imports import lazy_exports

__all__ = ["JupyterConnectionInfo"]

__getattr__ = lazy_exports(__name__, {})  # explains what is left out
