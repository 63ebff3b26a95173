"""Turns each call of a logger into a row of AutoGen's tables, for both of the built-in loggers."""

import uuid
from abc import abstractmethod
from typing import Any

from convo.logger.base_logger import BaseLogger
from convo.logger.logger_utils import get_current_ts
from convo.observability._observer import to_json

Row = dict[str, Any]

_CREDENTIALS = frozenset(
    {"api_key", "organization", "base_url", "azure_endpoint", "azure_ad_token", "azure_ad_token_provider"}
    | {"default_headers", "extra_headers", "default_query", "extra_query", "env", "self", "__class__"}
)


def without_credentials(settings: Any) -> Any:
    """Copy `settings` without the keys that may hold a secret, even one too short for `redact` to find.

    Tool schemas are kept whole, since a parameter may have such a name.
    """
    if isinstance(settings, list | tuple):
        return [without_credentials(item) for item in settings]
    if not isinstance(settings, dict):
        return settings
    kept = (name for name in settings if name not in _CREDENTIALS and not str(name).startswith("aws_"))
    return {
        name: settings[name] if name in ("tools", "functions") else without_credentials(settings[name]) for name in kept
    }


def safe_serialize(obj: Any) -> str:
    """Return `obj` as one line of JSON, with known secrets redacted and a placeholder for what JSON cannot hold."""
    return to_json(obj)


class RowLogger(BaseLogger):
    """A logger that builds rows, and leaves it to `_write` to store them.

    Args:
        config: The settings of the subclass.
    """

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        self.config = config or {}
        self.session_id = str(uuid.uuid4())

    @abstractmethod
    def _write(self, table: str, row: Row) -> None:
        """Keep a row, whose keys are the columns of AutoGen's table."""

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
        ids = {"invocation_id": str(invocation_id), "client_id": client_id, "wrapper_id": wrapper_id}
        call = {"source_name": getattr(source, "name", source), "request": request, "response": response}
        account = {"is_cached": is_cached, "cost": cost, "start_time": start_time, "end_time": get_current_ts()}
        self._write("chat_completions", ids | {"session_id": self.session_id} | call | account)

    def log_event(self, source: Any, name: str, **kwargs: Any) -> None:
        row = {"event_name": name, "json_state": kwargs, **_source_columns(source)}
        if not isinstance(source, str):
            row |= {"agent_module": type(source).__module__, "agent_class_name": type(source).__name__}
        self._write("events", row)

    def log_function_use(self, source: Any, function: Any, args: dict[str, Any], returns: Any) -> None:
        name = getattr(function, "__name__", str(function))
        self._write(
            "function_calls", {"function_name": name, "args": args, "returns": returns, **_source_columns(source)}
        )

    def log_new_agent(self, agent: Any, init_args: dict[str, Any] | None = None) -> None:
        wrapper = getattr(agent, "client", None)
        ids = {"agent_id": id(agent), "wrapper_id": "" if wrapper is None else id(wrapper)}
        self._write(
            "agents", ids | {"name": agent.name, "class": type(agent).__name__} | self._creation_columns(init_args)
        )

    def log_new_wrapper(self, wrapper: Any, init_args: dict[str, Any] | None = None) -> None:
        self._write("oai_wrappers", {"wrapper_id": id(wrapper)} | self._creation_columns(init_args))

    def log_new_client(self, client: Any, wrapper: Any, init_args: dict[str, Any]) -> None:
        row = {"client_id": id(client), "wrapper_id": id(wrapper), "class": type(client).__name__}
        self._write("oai_clients", row | self._creation_columns(init_args))

    def _creation_columns(self, init_args: dict[str, Any] | None) -> Row:
        arguments = without_credentials(init_args or {})
        return {"session_id": self.session_id, "init_args": arguments, "timestamp": get_current_ts()}


def _source_columns(source: Any) -> Row:
    return {"source_id": id(source), "source_name": getattr(source, "name", source), "timestamp": get_current_ts()}
