"""Builds the executor that a config names."""

from collections.abc import Mapping
from typing import Any

from convo.coding._config import named_executor
from convo.coding.base import CodeExecutor

__all__ = ["CodeExecutorFactory"]


class CodeExecutorFactory:
    @staticmethod
    def create(code_execution_config: Mapping[str, Any]) -> CodeExecutor:
        """The object under "executor", or a new executor of that name, whose arguments are under the same name."""
        return named_executor(code_execution_config)
