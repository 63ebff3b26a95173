"""Turns a stored history into messages that a strict server accepts. The history itself is never changed.

Whatever trimming, interrupting or editing did to the history, in the result every tool call has exactly one answer,
directly after it, and every answer has its call.
"""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any

from convo.runtime._messages import PROVIDER_FIELDS, MessageDict, content_text

_UNANSWERED = "Error: this call has no result. It was interrupted, and may or may not have run."
_BLANK_PLACEHOLDER = "(no reply)"
_PLAIN_KEYS = frozenset({"role", "content", "name"})
_PRIVATE_KEYS = ("tool_responses", "context", "override_role")
_LONGEST_NAME = 64


@dataclass(frozen=True, slots=True)
class Dialect:
    """What a server accepts in a list of messages.

    Attributes:
        provider: Identifies the server. A message's `provider_fields` are sent only to the server that added them.
        names: Whether it reads `name`. If not, the names of several speakers go into the text.
        system_role: Whether it accepts system messages. If not, they are sent as user messages.
        alternate_roles: Whether user and assistant messages must alternate.
        empty_text: Whether it accepts blank content.
    """

    provider: str = ""
    names: bool = True
    system_role: bool = True
    alternate_roles: bool = False
    empty_text: bool = True


def to_wire(messages: list[MessageDict], dialect: Dialect) -> list[MessageDict]:
    """Return `messages` as a new list that a server with this `dialect` accepts. Unchanged messages are not copied."""
    wire = list(messages if _are_all_plain(messages) else _with_calls_paired(_cleaned(messages, dialect)))
    _adapt_speaker_names(wire, dialect)
    if not dialect.empty_text:
        wire = [each | {"content": _BLANK_PLACEHOLDER} if _is_blank(each) else each for each in wire]
    if not dialect.system_role or dialect.alternate_roles:
        keep = 1 if dialect.system_role else 0  # a template that demands alternation allows one system message
        wire[keep:] = [each | {"role": "user"} if each["role"] == "system" else each for each in wire[keep:]]
    return _with_roles_alternating(wire) if dialect.alternate_roles else wire


@lru_cache(maxsize=1024)
def wire_name(name: str) -> str:
    """Return `name` as at most 64 ASCII letters, digits, `_` and `-`, which every server accepts.

    A name that is empty, too long or not ASCII gets a checksum, so that such names stay distinct.
    """
    strict = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if name.isascii() and 0 < len(name) <= _LONGEST_NAME:
        return strict
    return f"{strict.strip('_')[:50] or 'agent'}_{zlib.crc32(name.encode(errors='replace')):08x}"


def _are_all_plain(messages: list[MessageDict]) -> bool:
    """Whether all messages are plain text and need no repair. This runs on every call, so it avoids Python loops."""
    try:
        roles, contents = set(map(itemgetter("role"), messages)), set(map(type, map(itemgetter("content"), messages)))
    except KeyError:
        return False
    return contents == {str} and "tool" not in roles and set().union(*messages) <= _PLAIN_KEYS


def _cleaned(messages: Iterable[MessageDict], dialect: Dialect) -> Iterator[MessageDict]:
    for message in messages:
        if type(message.get("content")) is str and message.keys() <= _PLAIN_KEYS and "role" in message:
            yield message
            continue
        for response in message.get("tool_responses") or ():
            yield {"role": "tool", "tool_call_id": response.get("tool_call_id"), "content": _text(response)}
        if not (message.get("tool_responses") and message.get("role") == "tool"):
            yield _cleaned_message(message, dialect)


def _cleaned_message(message: MessageDict, dialect: Dialect) -> MessageDict:
    cleaned = {key: value for key, value in message.items() if key not in _PRIVATE_KEYS and value not in (None, [])}
    added = cleaned.pop(PROVIDER_FIELDS, None)
    if "tool_calls" in cleaned:
        calls = cleaned["tool_calls"]
        cleaned["tool_calls"] = [{**call, "type": "function", "function": _valid_function(call)} for call in calls]
    if "function_call" in cleaned:
        cleaned["function_call"] = _valid_function({"function": cleaned["function_call"]})
    if "tool_calls" in cleaned or "function_call" in cleaned:
        cleaned.update(role="assistant", content=cleaned.get("content"))
    elif not isinstance(cleaned.get("content"), list):
        cleaned["content"] = _text(cleaned)
    if cleaned.setdefault("role", "user") == "assistant" and added and added.get("provider") == dialect.provider:
        cleaned[PROVIDER_FIELDS] = added
    return cleaned


def _text(message: MessageDict) -> str:
    return content_text(message.get("content"))


def _valid_function(call: dict[str, Any]) -> dict[str, str]:
    """The call's function with a valid name and JSON arguments. Servers that use a chat template fail on others."""
    function = call.get("function") or {}
    arguments = function.get("arguments")
    try:
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments or {})
        valid = isinstance(json.loads(arguments), dict)
    except (ValueError, TypeError, RecursionError):
        valid = False
    return {"name": wire_name(str(function.get("name") or "unnamed")), "arguments": str(arguments) if valid else "{}"}


def _with_calls_paired(messages: Iterable[MessageDict]) -> Iterator[MessageDict]:
    waiting: list[str] = []
    for position, message in enumerate(messages):
        if message["role"] == "tool":
            call_id = message.get("tool_call_id") or (waiting[0] if waiting else None)
            if call_id in waiting:
                waiting.remove(call_id)
                yield {"role": "tool", "tool_call_id": call_id, "content": message["content"]}
                continue
            message = {"role": "user", "content": message["content"]}
        if waiting:
            yield from _placeholder_results(waiting)
        if "tool_calls" in message:
            for number, call in enumerate(message["tool_calls"]):
                if not call.get("id") or call["id"] in waiting:
                    call["id"] = f"call_{position}_{number}"
                waiting.append(call["id"])
        yield message
    yield from _placeholder_results(waiting)


def _placeholder_results(waiting: list[str]) -> Iterator[MessageDict]:
    while waiting:
        yield {"role": "tool", "tool_call_id": waiting.pop(0), "content": _UNANSWERED}


def _adapt_speaker_names(wire: list[MessageDict], dialect: Dialect) -> None:
    """Make each `name` valid, in place. If that field cannot tell the speakers apart, put their names in the text."""
    names = set(map(dict.get, wire, repeat("name"))) - {None}
    if dialect.names and not dialect.alternate_roles and all(wire_name(str(name)) == name for name in names):
        return
    several = len({each["name"] for each in wire if "name" in each and each["role"] == "user"}) > 1
    for position, message in enumerate(wire):
        if "name" not in message:
            continue
        message = wire[position] = dict(message)
        name = str(message.pop("name"))
        if dialect.names or message["role"] == "function":
            message["name"] = wire_name(name)
        name_field_suffices = dialect.names and not dialect.alternate_roles and name.isascii()
        if several and message["role"] == "user" and not name_field_suffices:
            message["content"] = _concatenated(f"{name}: ", message["content"])


def _with_roles_alternating(wire: list[MessageDict]) -> list[MessageDict]:
    merged: list[MessageDict] = []
    for message in wire:
        role, previous = message["role"], merged[-1] if merged else {"role": "system"}
        if role == "assistant" and previous["role"] == "system":
            merged.append({"role": "user", "content": "Begin."})
        if role == previous["role"] and role in ("user", "assistant") and "function_call" not in previous:
            content = _concatenated(previous["content"], "\n\n" if message["content"] else "", message["content"])
            merged[-1] = {key: value for key, value in message.items() if key != "name"} | {"content": content}
        else:
            merged.append(message)
    return merged


def _concatenated(*contents: Any) -> Any:
    if not any(isinstance(content, list) for content in contents):
        return "".join(content or "" for content in contents)
    as_parts = (each if isinstance(each, list) else [{"type": "text", "text": each}] for each in contents if each)
    return [part for parts in as_parts for part in parts]


def _is_blank(message: MessageDict) -> bool:
    content = message["content"]
    return isinstance(content, str) and not content.strip() and "tool_calls" not in message
