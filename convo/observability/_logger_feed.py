"""Turns events into the calls that AutoGen's loggers take."""

import threading
import uuid
from datetime import UTC, datetime
from typing import Any
from weakref import WeakValueDictionary

from convo.logger._rows import without_credentials
from convo.logger.base_logger import BaseLogger
from convo.logger.logger_utils import TIME_FORMAT
from convo.observability._observer import Observer, parse_if_json, to_json
from convo.runtime import _events as events
from convo.runtime._chat import members_of

_AGENT_SETTINGS = ("name", "system_message", "description", "human_input_mode", "llm_config")
_NO_AGENT = "unknown"


class LoggerFeed(Observer):
    def __init__(self, logger: BaseLogger) -> None:
        self.logger = logger
        self._logged: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._parties: dict[int | None, dict[str, Any]] = {}  # of each chat, by name
        self._started_steps: dict[int, Any] = {}
        super().__init__()

    def _observe(self, event: events.Event) -> None:
        source: Any = _NO_AGENT if event.agent is None else self._log_if_new(event.agent)
        match event:
            case _ if isinstance(event, events.Delta):
                pass
            case events.ModelCallStarted() | events.ToolCallStarted():
                self._started_steps[event.step_id] = event
            case events.ModelCallFinished() if began := self._started_steps.pop(event.step_id, None):
                self._log_completion(source, began, event)
            case events.ToolCallFinished() if began := self._started_steps.pop(event.step_id, None):
                function = getattr(source, "function_map", {}).get(event.tool)
                arguments, returns = _redacted_copy(
                    [parse_if_json(began.arguments), event.error or parse_if_json(event.output)]
                )
                self.logger.log_function_use(source, _with_name(event.tool, function), arguments, returns)
            case events.MessageSent():
                is_text = event.message.keys() <= {"content", "role", "name"}
                message = _redacted_copy(event.message.get("content") if is_text else event.message)
                recipient = self._parties.get(event.chat_id, {}).get(event.recipient, event.recipient)
                self.logger.log_event(recipient, "received_message", message=message, sender=source.name, valid=True)
            case _:
                self._follow_chats(event)
                self.logger.log_event(source, event.name, **_redacted_copy(event.details(include_text=True)))

    def _follow_chats(self, event: events.Event) -> None:
        if isinstance(event, events.ChatStarted):
            parties = map(self._log_if_new, (*members_of(event._recipient), event.agent, event._recipient))
            self._parties[event.chat_id] = {each.name: each for each in parties}
        elif isinstance(event, events.ChatFinished):
            self._parties.pop(event.chat_id, None)

    def _log_if_new(self, agent: Any) -> Any:
        """Log an agent and its models, the first time that each takes part."""
        wrapper = getattr(agent, "client", None)
        if wrapper is not None and self._is_new(wrapper):
            config = _redacted_copy(without_credentials(getattr(agent, "llm_config", None) or {}))
            entries = config.pop("config_list", None)
            self.logger.log_new_wrapper(wrapper, {"config_list": entries, "base_config": config})
            for entry in entries or [config]:
                self.logger.log_new_client(wrapper, wrapper, entry)
        if self._is_new(agent):
            settings = {name: getattr(agent, name, None) for name in _AGENT_SETTINGS}
            settings["code_execution_config"] = getattr(agent, "_code_execution_config", False)
            self.logger.log_new_agent(agent, _redacted_copy(without_credentials(settings)))
        return agent

    def _is_new(self, item: Any) -> bool:
        with self._lock:
            is_new = id(item) not in self._logged
            self._logged[id(item)] = item
        return is_new

    def _log_completion(self, source: Any, began: events.ModelCallStarted, event: events.ModelCallFinished) -> None:
        from openai.types.chat import ChatCompletion

        request = {"messages": began.messages, **without_credentials(began.options), "model": began.model}
        response = f"error: {event.error}"
        completion = event.response and ChatCompletion.construct(
            **_redacted_copy(event.response | {"cost": event.cost})
        )
        wrapper = getattr(source, "client", None)
        wrapper_id = 0 if wrapper is None else id(wrapper)
        self.logger.log_chat_completion(
            uuid.uuid4(),
            wrapper_id,
            wrapper_id,
            source,
            _redacted_copy(request),
            completion or response,
            int(event.cached),
            event.cost,
            datetime.fromtimestamp(began.time, UTC).strftime(TIME_FORMAT),
        )


def _redacted_copy(value: Any) -> Any:
    """Copy `value` as JSON data with secrets redacted, since a user's own logger may not redact them."""
    return parse_if_json(to_json(value))


def _with_name(name: str, function: Any) -> Any:
    """Wrap `function` under the name that the model called, since loggers read its `__name__`."""

    def tool(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    tool.__name__ = tool.__qualname__ = name
    return tool
