"""The loggers of `convo.runtime_logging`."""

import logging
from typing import TYPE_CHECKING, Any

from convo.logger.base_logger import BaseLogger
from convo.logger.file_logger import FileLogger
from convo.logger.logger_factory import LoggerFactory
from convo.logger.sqlite_logger import SqliteLogger

__all__ = ["BaseLogger", "FileLogger", "LoggerFactory", "SqliteLogger"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """In AutoGen this name is also the library's `logging.Logger`, as in `autogen.logger.setLevel(...)`."""
        return getattr(logging.getLogger("convo"), name)
