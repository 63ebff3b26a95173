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
    """Log every chat in this process, with its text, in place of any earlier session. Returns the session's id."""
    global _feed
    chosen = LoggerFactory.get_logger(logger_type, config) if logger is None else logger
    stop()
    session_id = chosen.start()
    _feed = LoggerFeed(chosen)
    return session_id


def stop() -> None:
    global _feed
    feed, _feed = _feed, None
    if feed is not None:
        feed.stop()
        feed.logger.stop()


def logging_enabled() -> bool:
    return _feed is not None


def get_connection() -> sqlite3.Connection | None:
    """The database, while logging to one."""
    return _feed.logger.get_connection() if _feed else None


def log_event(source: Any, name: str, **kwargs: Any) -> None:
    """Add an event of your own, from an agent or a name. Like those below, it does nothing if logging is off."""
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
    if _feed:
        _feed.logger.log_chat_completion(
            invocation_id, client_id, wrapper_id, agent, request, response, is_cached, cost, start_time
        )


def log_function_use(agent: Any, function: Any, args: dict[str, Any], returns: Any) -> None:
    if _feed:
        _feed.logger.log_function_use(agent, function, args, returns)


def log_new_agent(agent: Any, init_args: dict[str, Any]) -> None:
    if _feed:
        _feed.logger.log_new_agent(agent, init_args)


def log_new_wrapper(wrapper: Any, init_args: dict[str, Any]) -> None:
    if _feed:
        _feed.logger.log_new_wrapper(wrapper, init_args)


def log_new_client(client: Any, wrapper: Any, init_args: dict[str, Any]) -> None:
    if _feed:
        _feed.logger.log_new_client(client, wrapper, init_args)
