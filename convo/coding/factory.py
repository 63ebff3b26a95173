"""Builds the executor that a config names."""

from collections.abc import Mapping
from typing import Any

from convo.coding._config import named_executor
from convo.coding.base import CodeExecutor

__all__ = ["CodeExecutorFactory"]


class CodeExecutorFactory:
    """Makes executors from configs, as an agent does with its `code_execution_config`."""

    @staticmethod
    def create(code_execution_config: Mapping[str, Any]) -> CodeExecutor:
        """Return the executor that a config holds or names.

        Args:
            code_execution_config: Its "executor" is an executor, or one of "commandline-local", "commandline-sandbox",
                "commandline-docker", "jupyter" and "ipython-embedded". The arguments go under that same name.

        Raises:
            ConfigError: The name is unknown, or the arguments do not fit. This is a `ValueError`.

        Example:
            ```python
            CodeExecutorFactory.create({"executor": "commandline-local", "commandline-local": {"timeout": 10}})
            ```
        """
        return named_executor(code_execution_config)
