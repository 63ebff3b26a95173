"""The base class of the loggers that `runtime_logging.start` takes."""

import sqlite3
from abc import ABC, abstractmethod
from typing import Any

__all__ = ["BaseLogger", "ConfigItem", "LLMConfig"]

ConfigItem = dict[str, str | list[str]]
LLMConfig = dict[str, Any]


class BaseLogger(ABC):
    """The base class of loggers. Pass an instance of your subclass to `runtime_logging.start`.

    Each method is called on the thread where the event happens, so several may run at once.
    """

    @abstractmethod
    def start(self) -> str:
        """Begin a session, and return its id."""

    @abstractmethod
    def stop(self) -> None:
        """End the session, and release its files and connections."""

    @abstractmethod
    def get_connection(self) -> sqlite3.Connection | None:
        """Return the connection to the log's SQLite database, or None if there is none."""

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
        """Record one model call.

        Args:
            invocation_id: A unique id for the call.
            client_id: The `id()` of the client that made it.
            wrapper_id: The `id()` of that client's `OpenAIWrapper`.
            source: The agent that asked, or a name.
            request: The messages and settings that were sent.
            response: A `ChatCompletion`, or text if the call failed.
            is_cached: 1 if the reply came from a cache, and otherwise 0.
            cost: The cost in dollars.
            start_time: When the call began, in the format of `get_current_ts`.
        """

    @abstractmethod
    def log_event(self, source: Any, name: str, **kwargs: Any) -> None:
        """Record an event called `name` from `source`, an agent or a name. `kwargs` are its details."""

    @abstractmethod
    def log_function_use(self, source: Any, function: Any, args: dict[str, Any], returns: Any) -> None:
        """Record that `source`, an agent or a name, called `function` with `args` and got `returns`."""

    @abstractmethod
    def log_new_agent(self, agent: Any, init_args: dict[str, Any]) -> None:
        """Record `agent` and its settings, `init_args`. convo calls this when the agent first takes part."""

    @abstractmethod
    def log_new_wrapper(self, wrapper: Any, init_args: dict[str, Any]) -> None:
        """Record `wrapper`, an `OpenAIWrapper`, and its settings, `init_args`."""

    @abstractmethod
    def log_new_client(self, client: Any, wrapper: Any, init_args: dict[str, Any]) -> None:
        """Record `client`, which belongs to `wrapper`, and its config entry, `init_args`."""
