"""AutoGen's import path for these names."""

from convo.coding.jupyter._servers import DockerJupyterServer

__all__ = ["DockerJupyterServer"]
