"""A message: one record, shared by everyone who heard it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from convo.runtime._chat import StopReason

T = TypeVar("T")

MessageDict = dict[str, Any]
Reply = str | MessageDict | None

# What a provider added to its own reply (reasoning, signatures), to be returned to that provider only.
PROVIDER_FIELDS = "provider_fields"
CHARTS = "_charts"  # see `_charts.py`

_CALL_KEYS = ("function_call", "tool_calls")
_KEYS = ("content", *_CALL_KEYS, "tool_responses", "tool_call_id", "name", "context", PROVIDER_FIELDS, CHARTS)


class Chart(TypedDict):
    path: str
    sha256: str


@dataclass(frozen=True, slots=True)
class Origin:
    """How a message came about, which its text cannot tell."""

    from_model: bool = False
    relayed: bool = False
    already_shown: bool = False
    ends_chat: StopReason | None = None
    target: Any = None  # the `TransitionTarget` that its writer hands the chat to
    provider_fields: Mapping[str, Any] | None = None
    charts: list[Chart] | None = None  # those that the code drew, if it is a report on code


UNKNOWN_ORIGIN = Origin()


class Message:
    __slots__ = ("fields", "fixed_role", "origin")

    def __init__(self, raw: str | Mapping[str, Any], speaker: str, origin: Origin = UNKNOWN_ORIGIN) -> None:
        self.origin = origin
        self.fixed_role: str | None = None
        given: MessageDict = as_dict(raw) | {CHARTS: origin.charts} if origin.charts else as_dict(raw)
        if len(given) == 1 and (content := given.get("content")) is not None:  # most messages
            self.fields: MessageDict = {"content": content, "name": speaker}
            return
        self.fields = {key: given[key] for key in _KEYS if given.get(key) is not None}
        if self.fields.get("tool_calls") == []:
            del self.fields["tool_calls"]
        if has_calls(self.fields):
            self.fields.setdefault("content", None)
            self.fixed_role = "assistant"
        elif "content" in self.fields:
            self.fields.setdefault("name", speaker)
            role = given.get("role")
            self.fixed_role = role if role in ("function", "tool") else given.get("override_role")
        else:
            raise ValueError(f"A message needs 'content', 'tool_calls' or 'function_call'; this has {list(given)}.")

    def view(self, *, own: bool, role: str | None = None) -> MessageDict:
        """The plain dict that goes in a history. The role depends on who is looking."""
        seen = self.fields.copy()
        seen["role"] = self.fixed_role or role or ("assistant" if own else "user")
        if own:
            seen.pop(CHARTS, None)  # they are for those who hear it
        if own and self.origin.provider_fields:
            seen[PROVIDER_FIELDS] = self.origin.provider_fields
        return seen


def as_dict(message: Any) -> MessageDict:
    if isinstance(message, dict):
        return message
    if isinstance(message, str):
        return {"content": message}
    try:
        return dict(message)
    except (TypeError, ValueError):
        raise ValueError(f"A message is a string or a dict, not {type(message).__name__}.") from None


def has_calls(message: Mapping[str, Any]) -> bool:
    return bool(message.get("tool_calls") or message.get("function_call"))


def is_call_result(message: Mapping[str, Any]) -> bool:
    return message.get("role") in ("tool", "function") or bool(message.get("tool_responses"))


def called_functions(message: Mapping[str, Any]) -> list[MessageDict]:
    """The name and arguments of each call in a message, under either protocol."""
    calls = [call.get("function") or {} for call in message.get("tool_calls") or ()]
    return [*calls, message["function_call"]] if message.get("function_call") else calls


def arguments_as_dict(arguments: Any) -> dict[str, Any]:
    """A call's arguments, to show to a program. Those that are no JSON object give an empty dict."""
    try:
        parsed = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def content_text(content: Any) -> str:
    """The text of a message's content, with `<image>` standing for each picture."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        return str(content)
    return "".join(map(_part_text, content))


def _part_text(part: Any) -> str:
    if not isinstance(part, Mapping):
        return str(part)
    kind = part.get("type")
    return part.get("text", "") if kind == "text" else "<image>" if kind == "image_url" else f"<{kind}>"


def copy_plain(value: T) -> T:
    """Copy nested dicts and lists, and share whatever else they hold (clients, images, functions)."""
    copied: Any = value
    if isinstance(value, dict):
        copied = {**value} if type(value) is dict else dict(value.items())
        for key, item in copied.items():
            if type(item) is not str:
                copied[key] = copy_plain(item)
    elif isinstance(value, list):
        copied = list(map(copy_plain, value))
    result: T = copied
    return result


def as_prose(messages: list[MessageDict]) -> list[MessageDict]:
    """The messages with calls and results told in words, for a reader who has no tools."""
    return [_told(message) if has_calls(message) or is_call_result(message) else message for message in messages]


def _told(message: MessageDict) -> MessageDict:
    calls = [f"[calls {call.get('name')} with {call.get('arguments')}]" for call in called_functions(message)]
    told = {"role": "user", "content": "\n".join(filter(None, [content_text(message.get("content")), *calls]))}
    return told | {"name": message["name"]} if "name" in message else told


def size_of(messages: list[MessageDict]) -> int:
    """Characters, as a stand-in for tokens: only the server knows its tokenizer."""
    return sum(len(content_text(each.get("content"))) + len(str(each.get("tool_calls") or "")) for each in messages)


def scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are text or whole numbers, which tell one job from another and stay the same from run to run."""
    return {name: value for name, value in values.items() if isinstance(value, str | int)}


def without_charts(message: MessageDict) -> MessageDict:
    return {key: value for key, value in message.items() if key != CHARTS} if CHARTS in message else message
