"""Fingerprints of requests, and enough of each to say how a later one differs.

Every model call repeats the whole conversation, so storing or hashing each in full would grow with the square of its
length. Only what is new since that agent's last call is hashed and kept. The rest is just compared, to notice edits.
"""

import hashlib
import json
import operator
import shlex
import threading
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress, count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from convo.journal._format import CHAT, History, Node, Record
from convo.journal._identity import Facts, Identities, Identity, attribute_of
from convo.journal._prompts import Digested, Earlier, LastCall, PromptWriter, Settings, Tails
from convo.runtime._effects import FILE_NOTES_STEP, Effect, Step
from convo.runtime._messages import MessageDict, content_text, copy_plain, scalars
from convo.runtime._secrets import possible_secrets, redact

_MOST_NEW_MESSAGES = 6
_STORED_CHARACTERS = 300
_SHOWN_CHARACTERS = 80
_DEEPEST_OUTLINE = 8
_TOPIC_DIGITS = 12
_OTHER_MODEL = "the model or its prompt is not the same"
_COMPACT_PROMPT = "the compact prompt for small models, such as the embedded one"

Key = tuple[str, str | None, frozenset[tuple[str, str]]]


class Request(NamedTuple):
    """What the program asks for.

    Attributes:
        fields: What its `started` record says of it: kind, agent, digest, outline and any facts. Its topic
            stands for a chat's opening or a call's last message, and outlasts a change to the other prompts.
        whole: The effect's own description of it.
        identity: For a `convo.step`.
        is_bare: Whether it is a step with nothing but its function to be known by.
    """

    fields: Record
    whole: Mapping[str, Any]
    identity: Identity | None = None
    is_bare: bool = False


LastCalls = WeakKeyDictionary[Any, LastCall]


class Fingerprints:
    """Fingerprints for one run, in the way of the version that it began with.

    Args:
        history: What the run has recorded so far.
        identities: Of its `convo.step` calls.
        hidden_options: Command-line values that version 1 struck out before it took a fingerprint.
        before: The `digested` of a run whose conversation this one goes on with.
        tails: What it can carry from the journals of earlier turns, if it is a turn of a session.
    """

    def __init__(
        self,
        history: History,
        identities: Identities,
        hidden_options: Sequence[str],
        before: Digested | None,
        tails: Tails | None,
    ) -> None:
        self._identities = identities
        self._is_version_1 = history.version == 1
        self._hidden = hidden_options if self._is_version_1 else ()
        self._lock = threading.Lock()
        self._last_calls: LastCalls = WeakKeyDictionary()
        self._before = before if before and not self._hidden else Digested()
        self.digested = Digested()
        self.prompts = PromptWriter(history, tails)

    def key(self, fields: Record) -> Key:
        """Equal for the same request. `fields` are a request's, or a `started` record."""
        facts = self._identities.counted(fields["facts"]) if "facts" in fields else {}
        return fields["digest"], None if self._is_version_1 else fields["agent"], frozenset(facts.items())

    def of_chat(self, sender: Any, recipient: Any, opening: Any) -> Request:
        parties = [(each.name, getattr(each, "system_message", None)) for each in (sender, recipient)]
        digest, _ = self._of_plain({"parties": parties, "opening": opening})
        outline = {"name": recipient.name}
        topic = _digest(canonical(opening)).hex()[:_TOPIC_DIGITS]
        return Request(_fields(CHAT, sender, digest, outline) | {"topic": topic}, outline)

    def of(self, effect: Effect[Any], last_calls: LastCalls) -> Request:
        """`last_calls` are those in the present chat, as an agent may be in several at once."""
        whole = effect.request()
        if "messages" in whole:
            with self._lock:
                last = self._last_call(effect.agent, last_calls)
                name = getattr(effect.agent, "name", None)
                self.digested.calls[name], known = last, self._before.calls.get(name)
                fields = _fields(effect.kind, effect.agent, *self._of_model_call(last, whole, known))
                return Request(fields | {"topic": "".join(last.parts[-1:])[:_TOPIC_DIGITS]}, whole)
        fields = _fields(effect.kind, effect.agent, *self._of_plain(whole))
        if not isinstance(effect, Step):
            return Request(fields, whole)
        if effect.call is None or self._is_version_1:
            return Request(fields, whole, is_bare=not effect.arguments)
        identity = self._identities.of(effect.name, effect.call)
        outline = json.dumps(fields["request"])
        given = [fields["request"], effect.call.partial.keywords]
        fields["request"] = json.loads(redact(outline, _secrets_in(given)))
        fields |= {"digest": identity.digest} | ({"facts": identity.facts} if identity.facts else {})
        return Request(fields, whole, identity, identity.is_bare)

    def difference(self, node: Node, request: Request) -> str:
        """How `request` differs from the one that `node` recorded."""
        if is_file_notes(node.start) and request.fields["kind"] == "model":
            return f"{_OTHER_MODEL}. It used {_COMPACT_PROMPT}, and now calls {request.whole['name']} without it"
        if node.kind == "model" and is_file_notes(request.fields):
            return f"{_OTHER_MODEL}. It now uses {_COMPACT_PROMPT}"
        if node.kind != request.fields["kind"]:
            return f"the program now asks for a {request.fields['kind']} ({request.whole['name']}) instead"
        if node.start["agent"] != request.fields["agent"] and not self._is_version_1:
            return _contrast("agent", node.start["agent"], request.fields["agent"])
        recorded, now = node.start["request"], request.fields["request"]
        if messages := request.whole.get("messages"):
            numbers = (int(label.split()[1]) - 1 for label in recorded if label.startswith("message "))
            present = [number for number in numbers if number < len(messages)]
            now = _outline_of_settings(request.whole) | _outline_of_messages(messages, present, {})
        for label in dict.fromkeys([*recorded, *now]):
            if recorded.get(label) != now.get(label):
                return _contrast(label, recorded.get(label), now.get(label))
        if messages:
            return "an earlier message in its history has changed"
        return self._difference_in_facts(node.start.get("facts", {}), request.fields.get("facts", {}))

    def _difference_in_facts(self, recorded: Facts, now: Facts) -> str:
        if not (differing := dict(self._identities.counted(recorded).items() ^ self._identities.counted(now).items())):
            return "its function, its key or something inside an argument is not the same"
        attribute = attribute_of(path := min(differing))
        return (
            f"{path.replace('>', ' > ')} is not the same. If that is of no account, and this is the same step, "
            f"say so with durable(..., ignore=[{attribute!r}]) or CONVO_IGNORE={shlex.quote(attribute)}"
        )

    def _of_plain(self, request: Mapping[str, Any]) -> tuple[str, Record]:
        outline = json.loads(canonical(request, self._hidden))
        return _digest(canonical(outline)).hex(), outline

    def _last_call(self, agent: Any, in_this_chat: LastCalls) -> LastCall:
        owner = self if agent is None else agent
        if owner not in in_this_chat:
            earlier = self._last_calls.get(owner) or self._last_calls.get(self)
            in_this_chat[owner] = earlier.copy() if earlier else LastCall()
        last = self._last_calls[owner] = self._last_calls[self] = in_this_chat[owner]
        return last

    def _of_model_call(self, last: LastCall, request: Mapping[str, Any], known: LastCall | None) -> tuple[str, Record]:
        messages = request["messages"]
        same = _common_start(messages, last.messages)
        earlier = Earlier(last.digest, same, last.parts[same:], last.messages[same:])
        del last.messages[same:], last.parts[same:], last.digests[same + 1 :]
        if known and same < len(known.messages) and self._before.still_holds:
            end = _common_start(messages, known.messages)
            last.messages += known.messages[same:end]
            last.parts += known.parts[same:end]
            last.digests += known.digests[same + 1 : end + 1]
        texts: dict[int, str] = {}
        for number, message in enumerate(messages[len(last.messages) :], len(last.messages)):
            text = texts[number] = canonical(message, self._hidden)
            last.messages.append(copy_plain(message))
            last.parts.append(_digest(text).hex())
            last.digests.append(_digest(text, last.digests[-1]))
        settings = canonical([request["name"], request["options"]], self._hidden)
        if last.settings is None or last.settings.text != settings:
            last.settings = Settings(settings, _digest(settings).hex(), _outline_of_settings(request))
        last.digest = _digest(settings, last.digests[-1]).hex()
        self.prompts.add(last, earlier, last.settings.digest, partial(_settings_of, request))
        new = range(same, len(messages))
        numbers = sorted({*new[:2], *new[-_MOST_NEW_MESSAGES:]})
        return last.digest, last.settings.outline | _outline_of_messages(
            messages, numbers, {} if self._hidden else texts
        )


def is_file_notes(fields: Record) -> bool:
    """Whether a request's `fields`, or a `started` record, are of the step that only the compact prompt takes."""
    return bool(fields["kind"] == "step" and fields["request"]["name"] == FILE_NOTES_STEP)


def _settings_of(request: Mapping[str, Any]) -> Record:
    text = json.dumps({"model": request["name"], **request["options"]}, default=_describe, skipkeys=True)
    settings: Record = json.loads(redact(text, _secrets_in(request["options"])))
    return settings


def _secrets_in(options: Any) -> list[str]:
    """Such as the key of a search service, deep in `extra_body`."""
    if isinstance(options, list):
        return [secret for item in options for secret in _secrets_in(item)]
    if not isinstance(options, dict):
        return []
    inner = [value for name, value in options.items() if name not in ("tools", "functions")]
    return [*possible_secrets((str(name), value) for name, value in options.items()), *_secrets_in(inner)]


def canonical(value: Any, hidden: Sequence[str] = ()) -> str:
    """JSON with sorted keys. Secrets are masked first, so that a key can be changed between runs."""
    try:
        text = _sorted_json(value)
    except (TypeError, ValueError):
        text = _sorted_json(_with_text_keys(value, _DEEPEST_OUTLINE))
    return redact(text, hidden)


def _with_text_keys(value: Any, depth: int) -> Any:
    """For what JSON refuses: a dict with dates or mixed types as its keys, a list inside itself, a huge number."""
    if isinstance(value, dict | list | tuple) and not depth:
        return "..."
    if isinstance(value, dict):
        return {str(key): _with_text_keys(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_text_keys(item, depth - 1) for item in value]
    return hex(value) if isinstance(value, int) and value.bit_length() > 64 else value


def _fields(kind: str, agent: Any, digest: str, outline: Record) -> Record:
    return {"kind": kind, "agent": getattr(agent, "name", None), "digest": digest, "request": outline}


def _contrast(label: str, recorded: Any, now: Any) -> str:
    before, after = str(recorded), str(now)
    start = max(_common_start(after, before) - _SHOWN_CHARACTERS // 2, 0)
    return f"its {label} was {_window(before, start)}, and is now {_window(after, start)}"


def _common_start(now: Sequence[Any], before: Sequence[Any]) -> int:
    if now[: len(before)] == before:  # the usual case, and quicker than comparing one by one
        return len(before)
    return next(compress(count(), map(operator.ne, now, before)), len(now))


def _outline_of_settings(request: Mapping[str, Any]) -> Record:
    options, hidden = request["options"], _secrets_in(request["options"])
    excerpts = {name: _excerpt(canonical(value, hidden), canonical(value)) for name, value in options.items()}
    return {"name": request["name"], **excerpts}


def _outline_of_messages(messages: list[MessageDict], numbers: list[int], texts: Mapping[int, str]) -> Record:
    """`texts` has the canonical form of some of them, by number."""
    outline: Record = {}
    for number in numbers:
        message = messages[number]
        whole = texts.get(number) or canonical(message)
        text = f"{message.get('name') or message.get('role')}: {content_text(message.get('content')) or whole}"
        outline[f"message {number + 1}"] = _excerpt(text, whole)
    return outline | {"number of messages": len(messages)}


def _excerpt(text: str, whole: str) -> str:
    return f"{redact(text)[:_STORED_CHARACTERS]} #{zlib.crc32(whole.encode()):08x}"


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
    try:
        text = repr(value)
    except RecursionError:
        return type(value).__qualname__
    if " at 0x" not in text:
        return text
    return getattr(value, "__qualname__", None) or [type(value).__qualname__, scalars(getattr(value, "__dict__", {}))]


_sorted_json = json.JSONEncoder(sort_keys=True, default=_describe).encode
