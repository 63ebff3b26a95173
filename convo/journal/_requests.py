"""Fingerprints of requests, and enough of each to say how a later one differs.

Every model call repeats the whole conversation, so storing or hashing each in full would grow with the square of its
length. Only what is new since that agent's last call is hashed and kept. The rest is just compared, to notice edits.
"""

import hashlib
import json
import operator
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress, count
from typing import Any
from weakref import WeakKeyDictionary

from convo.runtime._messages import MessageDict, content_text, copy_plain, scalars
from convo.runtime._secrets import redact

_MOST_NEW_MESSAGES = 6
_STORED_CHARACTERS = 300
_SHOWN_CHARACTERS = 80


@dataclass(slots=True)
class _Seen:
    messages: list[MessageDict] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=lambda: [b""])  # of the first 0, 1, 2... messages


class Fingerprints:
    def __init__(self) -> None:
        self._seen: WeakKeyDictionary[Any, _Seen] = WeakKeyDictionary()

    def of(self, agent: Any, request: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The digest of a request, and its outline."""
        messages = request.get("messages")
        if messages is None:
            outline = json.loads(canonical(request))
            return _digest(canonical(outline)).hex(), outline
        owner = self if agent is None else agent
        seen = self._seen.pop(owner, None) or _Seen()  # taken out, as two threads may share an agent
        same = _common_start(messages, seen.messages)
        del seen.messages[same:], seen.digests[same + 1 :]
        for message in messages[same:]:
            seen.messages.append(copy_plain(message))
            seen.digests.append(_digest(canonical(message), seen.digests[-1]))
        digest = _digest(canonical([request["name"], request["options"]]), seen.digests[-1])
        self._seen[owner] = seen
        new = range(same, len(messages))
        kept = sorted({*new[:2], *new[-_MOST_NEW_MESSAGES:]})
        return digest.hex(), _outline(request, kept)


def canonical(value: Any) -> str:
    """JSON with sorted keys. Secrets are masked first, since they are masked in a replayed message too."""
    return redact(json.dumps(value, sort_keys=True, default=_describe))


def difference(recorded: Mapping[str, Any], request: Mapping[str, Any]) -> str:
    if "messages" in request:
        numbers = (int(label.split()[1]) - 1 for label in recorded if label.startswith("message "))
        now = _outline(request, [number for number in numbers if number < len(request["messages"])])
    else:
        now = json.loads(canonical(request))
    for label in dict.fromkeys([*recorded, *now]):
        if recorded.get(label) != now.get(label):
            before, after = str(recorded.get(label)), str(now.get(label))
            start = max(len(os.path.commonprefix([before, after])) - _SHOWN_CHARACTERS // 2, 0)  # noqa: RUF071 - text, not paths
            return f"its {label} was {_window(before, start)}, and is now {_window(after, start)}"
    return "an earlier message in its history has changed"


def _common_start(now: list[MessageDict], before: list[MessageDict]) -> int:
    if now[: len(before)] == before:  # the usual case, and quicker than comparing one by one
        return len(before)
    return next(compress(count(), map(operator.ne, now, before)), len(now))


def _outline(request: Mapping[str, Any], numbers: list[int]) -> dict[str, Any]:
    messages = request["messages"]
    outline = {"name": request["name"]}
    outline |= {name: _excerpt(canonical(value), value) for name, value in request["options"].items()}
    for number in numbers:
        message = messages[number]
        text = content_text(message.get("content")) or canonical(message)
        outline[f"message {number + 1}"] = _excerpt(f"{message.get('name') or message.get('role')}: {text}", message)
    return outline | {"number of messages": len(messages)}


def _excerpt(text: str, whole: Any) -> str:
    return f"{redact(text)[:_STORED_CHARACTERS]} #{zlib.crc32(canonical(whole).encode()):08x}"


def _window(text: str, start: int) -> str:
    return repr(
        ("..." if start else "")
        + text[start : start + _SHOWN_CHARACTERS]
        + ("..." if len(text) > start + _SHOWN_CHARACTERS else "")
    )


def _digest(text: str, before: bytes = b"") -> bytes:
    return hashlib.blake2b(before + text.encode(), digest_size=16).digest()


def _describe(value: Any) -> Any:
    """Never an address in memory, which would differ from run to run."""
    if isinstance(value, type) and (schema := getattr(value, "model_json_schema", None)):
        return schema()
    if isinstance(value, set | frozenset):
        return sorted(map(canonical, value))
    text = repr(value)
    if " at 0x" not in text:
        return text
    return getattr(value, "__qualname__", None) or [type(value).__qualname__, scalars(getattr(value, "__dict__", {}))]
