"""Run code in a Jupyter kernel, which keeps its variables from one block to the next."""

from convo.coding.jupyter._executor import EmbeddedIPythonCodeExecutor, IPythonCodeResult, JupyterCodeExecutor
from convo.coding.jupyter._servers import DockerJupyterServer, JupyterConnectionInfo, LocalJupyterServer

__all__ = [
    "DockerJupyterServer",
    "EmbeddedIPythonCodeExecutor",
    "IPythonCodeResult",
    "JupyterCodeExecutor",
    "JupyterConnectionInfo",
    "LocalJupyterServer",
]
