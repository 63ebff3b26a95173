"""Turns a stored history into messages that a strict server accepts. The history itself is never changed.

Whatever trimming, interrupting or editing did to the history, in the result every tool call has exactly one answer,
directly after it, and every answer has its call.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any

from convo.models._dialects import Dialect
from convo.runtime._messages import CHARTS, PROVIDER_FIELDS, MessageDict, as_prose, content_text

_UNANSWERED = "Error: this call has no result. It was interrupted, and may or may not have run."
_BLANK_PLACEHOLDER = "(no reply)"
_BEGIN = {"role": "user", "content": "Begin."}
_CONTINUE = {"role": "user", "content": "Continue."}
_RESULT_NOTED = {"role": "assistant", "content": "I have the result."}
SYSTEM_ROLES = ("system", "developer")
_PLAIN_KEYS = frozenset({"role", "content", "name"})
_PRIVATE_KEYS = ("tool_responses", "context", "override_role", CHARTS)
_LONGEST_NAME = 64


def to_wire(
    messages: list[MessageDict],
    dialect: Dialect,
    *,
    author: Collection[str] = (),
    in_group: bool = False,
    offers_tools: bool = True,
) -> list[MessageDict]:
    """Return `messages` as a new list that a server accepts. Unchanged messages are not copied.

    Each message is adapted by what comes before it, so a request begins as the last one did and a server's prompt
    cache keeps matching.

    Args:
        messages: The history.
        dialect: What the server demands.
        author: The names by which the model signs `provider_fields`. Those of any other model are left out.
        in_group: Whether several speakers are to be expected, so that even the first is named.
        offers_tools: Whether the request offers any tools.
    """
    if _are_all_plain(messages):
        wire = list(messages)
    else:
        wire = list(_with_calls_paired(_cleaned(messages, dialect, author)))
        if not (offers_tools or dialect.calls_without_tools):
            wire = as_prose(wire)
        if dialect.call_id:
            _fit_call_ids(wire, dialect.call_id)
    if not (dialect.system_role and dialect.late_system) or dialect.alternate_roles:
        wire = _with_system_first(wire, keep=dialect.system_role)
    if not (dialect.unprompted_turns and dialect.user_after_result):
        wire = list(_with_missing_turns(wire, dialect))
    _adapt_speaker_names(wire, dialect, in_group)
    if not dialect.empty_text:
        wire = [each | {"content": _BLANK_PLACEHOLDER} if _is_blank(each) else each for each in wire]
    return _with_roles_alternating(wire) if dialect.alternate_roles else wire


def concatenated(*contents: Any) -> Any:
    """Join messages' `contents`, each of which is text, a list of parts or None."""
    if not any(isinstance(content, list) for content in contents):
        return "".join(content or "" for content in contents)
    as_parts = (each if isinstance(each, list) else [{"type": "text", "text": each}] for each in contents if each)
    return [part for parts in as_parts for part in parts]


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
    return contents == {str} and roles.isdisjoint(("tool", "function")) and set().union(*messages) <= _PLAIN_KEYS


def _cleaned(messages: Iterable[MessageDict], dialect: Dialect, author: Collection[str]) -> Iterator[MessageDict]:
    for message in messages:
        if dialect.api != "chat":
            message = _function_call_as_tool_call(message)
        if type(message.get("content")) is str and message.keys() <= _PLAIN_KEYS and "role" in message:
            yield message
            continue
        for response in message.get("tool_responses") or ():
            yield {"role": "tool", "tool_call_id": response.get("tool_call_id"), "content": _text(response)}
        if not (message.get("tool_responses") and message.get("role") == "tool"):
            yield _cleaned_message(message, author)


def _function_call_as_tool_call(message: MessageDict) -> MessageDict:
    """Only Chat Completions has the older form of a call, which has no id. Pairing gives it one."""
    if message.get("function_call"):
        calls = [*(message.get("tool_calls") or ()), {"function": message["function_call"]}]
        return message | {"function_call": None, "tool_calls": calls}
    return message | {"role": "tool"} if message.get("role") == "function" else message


def _cleaned_message(message: MessageDict, author: Collection[str]) -> MessageDict:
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
    if cleaned.setdefault("role", "user") == "assistant" and added and added.get("provider") in author:
        cleaned[PROVIDER_FIELDS] = added
        for call in cleaned.get("tool_calls", ()):
            call.update(added.get("tool_calls", {}).get(call.get("id"), {}))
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


def _fit_call_ids(wire: list[MessageDict], pattern: str) -> None:
    """Replace, in place, each id that is taken or does not match `pattern`, by one that is the same on every turn."""
    fits, taken = re.compile(pattern).fullmatch, set()
    fitted: dict[str, str] = {}
    for message in wire:
        if message["role"] == "tool":
            message["tool_call_id"] = fitted[message["tool_call_id"]]
        for call in message.get("tool_calls", ()):
            call_id = str(call["id"])
            while call_id in taken or not fits(call_id):
                call_id = hashlib.sha256(ascii(call_id).encode()).hexdigest()[:9]
            taken.add(call_id)
            fitted[call["id"]] = call_id
            call["id"] = call_id


def _with_system_first(wire: list[MessageDict], *, keep: bool) -> list[MessageDict]:
    """Join the opening system messages into one, if that is to be kept, and make every other a user message."""
    opening = next((at for at, each in enumerate(wire) if each["role"] not in SYSTEM_ROLES), 1) if keep else 0
    rest = [each | {"role": "user"} if each["role"] in SYSTEM_ROLES else each for each in wire[opening:]]
    if opening < 2:
        return wire[:opening] + rest
    return [{"role": "system", "content": "\n\n".join(map(_text, wire[:opening]))}, *rest]


def _with_missing_turns(wire: list[MessageDict], dialect: Dialect) -> Iterator[MessageDict]:
    """Put a short turn wherever `dialect` does not let one role follow another, and before the reply if need be."""
    between = {} if dialect.user_after_result else {("tool", "user"): _RESULT_NOTED}
    if not dialect.unprompted_turns:
        between |= {("system", "assistant"): _BEGIN, ("assistant", "assistant"): _CONTINUE}
    previous = "system"
    for message in wire:
        if missing := between.get((previous, message["role"])):
            yield missing
        yield message
        previous = message["role"]
    is_prefill = dialect.prefill and previous == "assistant" and "name" not in wire[-1]
    if not is_prefill and (missing := between.get((previous, "assistant"))):
        yield missing


def _adapt_speaker_names(wire: list[MessageDict], dialect: Dialect, in_group: bool) -> None:
    """Make each `name` valid, in place. If that field cannot tell the speakers apart, put their names in the text."""
    names = set(map(dict.get, wire, repeat("name"))) - {None}
    are_read = dialect.names and dialect.reads_names and not dialect.alternate_roles
    are_valid = dialect.names and all(wire_name(str(name)) == name for name in names)
    if are_read and are_valid:
        return
    several = in_group or len({each["name"] for each in wire if "name" in each and each["role"] == "user"}) > 1
    if are_valid and not several:
        return
    for position, message in enumerate(wire):
        if "name" not in message:
            continue
        message = wire[position] = dict(message)
        name = str(message.pop("name"))
        if dialect.names or message["role"] == "function":
            message["name"] = wire_name(name)
        if several and message["role"] == "user" and not (are_read and name.isascii()):
            message["content"] = concatenated(f"{name}: ", message["content"])


def _with_roles_alternating(wire: list[MessageDict]) -> list[MessageDict]:
    merged: list[MessageDict] = []
    for message in wire:
        role, previous = message["role"], merged[-1] if merged else {"role": "system"}
        if role == "assistant" and previous["role"] == "system":
            merged.append(_BEGIN)
        if role == previous["role"] and role in ("user", "assistant") and "function_call" not in previous:
            content = concatenated(previous["content"], "\n\n" if message["content"] else "", message["content"])
            merged[-1] = {key: value for key, value in message.items() if key != "name"} | {"content": content}
        else:
            merged.append(message)
    return merged


def _is_blank(message: MessageDict) -> bool:
    return not ("tool_calls" in message or "function_call" in message or _text(message).strip())
