"""AutoGen's import path for these names."""

from convo.coding.jupyter._executor import JupyterCodeExecutor

__all__ = ["JupyterCodeExecutor"]
