"""Loggers by name."""

from typing import Any

from convo.logger.base_logger import BaseLogger
from convo.logger.file_logger import FileLogger
from convo.logger.sqlite_logger import SqliteLogger
from convo.runtime._errors import ConfigError

__all__ = ["LoggerFactory"]


class LoggerFactory:
    """Makes the built-in loggers by name."""

    @staticmethod
    def get_logger(logger_type: str = "sqlite", config: dict[str, Any] | None = None) -> BaseLogger:
        """Return a new logger, which is not yet started.

        Args:
            logger_type: "sqlite" for a `SqliteLogger`, or "file" for a `FileLogger`.
            config: Passed to that class.

        Raises:
            ConfigError: If the type is unknown.
        """
        if logger_type not in ("sqlite", "file"):
            raise ConfigError(f"Unknown logger type: {logger_type}. Use 'sqlite' or 'file'.")
        return SqliteLogger(config) if logger_type == "sqlite" else FileLogger(config)
