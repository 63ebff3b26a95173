"""AutoGen's import path for these names."""

from convo.coding.jupyter._executor import EmbeddedIPythonCodeExecutor

__all__ = ["EmbeddedIPythonCodeExecutor"]
