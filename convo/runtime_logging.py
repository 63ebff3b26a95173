"""AutoGen's runtime logging: whole conversations, in SQLite, in a file, or through a logger of your own."""

import sqlite3
from typing import Any

from convo.logger.base_logger import BaseLogger
from convo.logger.logger_factory import LoggerFactory
from convo.observability._logger_feed import LoggerFeed

__all__ = [
    "get_connection",
    "log_chat_completion",
    "log_event",
    "log_function_use",
    "log_new_agent",
    "log_new_client",
    "log_new_wrapper",
    "logging_enabled",
    "start",
    "stop",
]

_feed: LoggerFeed | None = None


def start(logger: BaseLogger | None = None, logger_type: str = "sqlite", config: dict[str, Any] | None = None) -> str:
    """Log every chat in this process, with its text. Any earlier session is stopped.

    SQLite gets AutoGen's tables: `chat_completions`, `agents`, `events`, `function_calls`, `oai_wrappers`,
    `oai_clients` and `version`. A file gets JSON Lines, by default in `autogen_logs/runtime.log`. These differ from
    AutoGen 0.2:

    - An agent and its models are logged when it first takes part, not when it is made. `init_args` holds its main
        settings at that time, without keys, addresses, headers or `env`. A `client_id` is its `wrapper_id`.
    - `events` has `received_message`, and convo's own events for chats, code, questions and failed attempts. It has no
        `reply_func_executed`, nor the copies of a message that a group's manager passes on.
    - A model call is one row, whatever retries and fallbacks it took. `request` has the first entry's model and
        options.
    - `returns` is the tool's output as the model saw it, parsed if it is JSON.
    - Every line of the file is JSON, and so is its `response`.

    Args:
        logger: A logger of your own. If it is given, the other arguments are ignored.
        logger_type: "sqlite" or "file".
        config: `dbname` for SQLite, by default logs.db; or `filename` for a file in autogen_logs.

    Returns:
        The session's id.

    Raises:
        ConfigError: If the type is unknown, or the database cannot be opened.

    Example:
        ```python
        session_id = runtime_logging.start(config={"dbname": "logs.db"})
        user.initiate_chat(assistant, message="Hello")
        runtime_logging.stop()
        ```
    """
    global _feed
    chosen = LoggerFactory.get_logger(logger_type, config) if logger is None else logger
    stop()
    session_id = chosen.start()
    _feed = LoggerFeed(chosen)
    return session_id


def stop() -> None:
    """Stop logging, and close the logger. It does nothing if logging is off."""
    global _feed
    feed, _feed = _feed, None
    if feed is not None:
        feed.stop()
        feed.logger.stop()


def logging_enabled() -> bool:
    """Return whether a session has been started and not yet stopped."""
    return _feed is not None


def get_connection() -> sqlite3.Connection | None:
    """Return the connection to the log's database, or None if logging is off or uses no database."""
    return _feed.logger.get_connection() if _feed else None


def log_event(source: Any, name: str, **kwargs: Any) -> None:
    """If logging is on, record an event called `name` from `source`, an agent or a name, with `kwargs` as details."""
    if _feed:
        _feed.logger.log_event(source, name, **kwargs)


def log_chat_completion(
    invocation_id: Any,
    client_id: int,
    wrapper_id: int,
    agent: Any,
    request: dict[str, Any],
    response: Any,
    is_cached: int,
    cost: float,
    start_time: str,
) -> None:
    """If logging is on, record a model call that you made yourself. convo records its own.

    Args:
        invocation_id: A unique id for the call.
        client_id: The `id()` of the client that made it.
        wrapper_id: The `id()` of that client's `OpenAIWrapper`.
        agent: The agent that asked, or a name.
        request: The messages and settings that were sent.
        response: A `ChatCompletion`, or text if the call failed.
        is_cached: 1 if the reply came from a cache, and otherwise 0.
        cost: The cost in dollars.
        start_time: When the call began, in the format of `get_current_ts`.
    """
    if _feed:
        _feed.logger.log_chat_completion(
            invocation_id, client_id, wrapper_id, agent, request, response, is_cached, cost, start_time
        )


def log_function_use(agent: Any, function: Any, args: dict[str, Any], returns: Any) -> None:
    """If logging is on, record that `agent` called `function` with `args` and got `returns`."""
    if _feed:
        _feed.logger.log_function_use(agent, function, args, returns)


def log_new_agent(agent: Any, init_args: dict[str, Any]) -> None:
    """If logging is on, record `agent` and its settings, `init_args`."""
    if _feed:
        _feed.logger.log_new_agent(agent, init_args)


def log_new_wrapper(wrapper: Any, init_args: dict[str, Any]) -> None:
    """If logging is on, record `wrapper`, an `OpenAIWrapper`, and its settings, `init_args`."""
    if _feed:
        _feed.logger.log_new_wrapper(wrapper, init_args)


def log_new_client(client: Any, wrapper: Any, init_args: dict[str, Any]) -> None:
    """If logging is on, record `client`, which belongs to `wrapper`, and its config entry, `init_args`."""
    if _feed:
        _feed.logger.log_new_client(client, wrapper, init_args)
