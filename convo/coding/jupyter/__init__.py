"""Run code in a Jupyter kernel, which keeps its variables from one block to the next."""

from typing import TYPE_CHECKING

from convo.coding.base import IPythonCodeResult
from convo.coding.jupyter._executor import EmbeddedIPythonCodeExecutor, JupyterCodeExecutor
from convo.coding.jupyter._servers import DockerJupyterServer, JupyterConnectionInfo, LocalJupyterServer
from convo.runtime._imports import lazy_exports

__all__ = [
    "DockerJupyterServer",
    "EmbeddedIPythonCodeExecutor",
    "IPythonCodeResult",
    "JupyterCodeExecutor",
    "JupyterConnectionInfo",
    "LocalJupyterServer",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, {})  # explains what is left out
