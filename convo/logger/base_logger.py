"""What `runtime_logging.start(logger=...)` takes."""

import sqlite3
from abc import ABC, abstractmethod
from typing import Any

__all__ = ["BaseLogger", "ConfigItem", "LLMConfig"]

ConfigItem = dict[str, str | list[str]]
LLMConfig = dict[str, Any]


class BaseLogger(ABC):
    """Its methods are called where things happen, which may be on several threads. A source is an agent or a name."""

    @abstractmethod
    def start(self) -> str:
        """Begin a session, and return its id."""

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def get_connection(self) -> sqlite3.Connection | None: ...

    @abstractmethod
    def log_chat_completion(
        self,
        invocation_id: Any,
        client_id: int,
        wrapper_id: int,
        source: Any,
        request: dict[str, Any],
        response: Any,
        is_cached: int,
        cost: float,
        start_time: str,
    ) -> None:
        """`response` is a `ChatCompletion`, or text if the call failed."""

    @abstractmethod
    def log_event(self, source: Any, name: str, **kwargs: Any) -> None: ...

    @abstractmethod
    def log_function_use(self, source: Any, function: Any, args: dict[str, Any], returns: Any) -> None: ...

    @abstractmethod
    def log_new_agent(self, agent: Any, init_args: dict[str, Any]) -> None: ...

    @abstractmethod
    def log_new_wrapper(self, wrapper: Any, init_args: dict[str, Any]) -> None: ...

    @abstractmethod
    def log_new_client(self, client: Any, wrapper: Any, init_args: dict[str, Any]) -> None: ...
