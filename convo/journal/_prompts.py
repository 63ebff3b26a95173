"""Stores what each model call was sent, in space that grows with the conversation and not with its square.

A `prompt` record holds only the messages that the journal lacks, and lists the rest as ranges of an earlier prompt. A
long message that is much like the one before it in that place holds only the text that differs. In a turn of a served
session, the earlier prompt may be in the journal of an earlier turn.
"""

import json
import threading
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from convo.journal._format import History, Record
from convo.journal._store import Store
from convo.runtime._messages import MessageDict
from convo.runtime._secrets import count_secrets, redact

Piece = str | list[int]  # the digest of a message, or a range of the earlier prompt's messages
# By the digest of some messages: the name of a run, and the digest of a prompt there that starts with them.
PromptsElsewhere = Mapping[bytes, tuple[str, str]]

_LIKE = "$like"  # in a message: the digest of another, and how many characters to take from its start and its end
_SHORTEST_SHARED_TEXT = 200
_as_json = json.JSONEncoder(default=str, skipkeys=True).encode


class Settings(NamedTuple):
    """A request without its messages, which is mostly the same from call to call."""

    text: str  # with sorted keys
    digest: str
    outline: Record


@dataclass(slots=True)
class LastCall:
    """A model call, with which the next one of that agent is compared."""

    digest: str = ""
    messages: list[MessageDict] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)  # the digest of each message
    digests: list[bytes] = field(default_factory=lambda: [b""])  # of the first 0, 1, 2... messages
    settings: Settings | None = None

    def copy(self) -> "LastCall":
        return LastCall(self.digest, self.messages.copy(), self.parts.copy(), self.digests.copy(), self.settings)


@dataclass(slots=True)
class Digested:
    """What a run has worked out about its messages, so that one which goes on from it need only compare them."""

    calls: dict[str | None, LastCall] = field(default_factory=dict)  # the last of each agent, by name
    secrets: int = field(default_factory=count_secrets)

    @property
    def still_holds(self) -> bool:
        """A key that has been seen since may be in those messages."""
        return self.secrets == count_secrets()


class Earlier(NamedTuple):
    """The prompt before a call: how many of its first messages are the `same`, and what came after those."""

    digest: str
    same: int
    parts: Sequence[str] = ()
    messages: Sequence[MessageDict] = ()
    run: str | None = None  # the one that holds it, if that is another


class PromptWriter:
    def __init__(self, history: History, elsewhere: PromptsElsewhere) -> None:
        self._elsewhere = elsewhere
        self._stored = {*history.prompts, *(part for each in history.prompts.values() for part in each["parts"])}
        self._by_messages: dict[bytes, str] = {}
        self._ends: dict[str, list[bytes]] = {}  # for `to_go_on_from`
        self._unwritten: list[Record] = []
        self._lock = threading.Lock()

    def add(self, call: LastCall, earlier: Earlier, settings_digest: str, settings: Callable[[], Record]) -> None:
        if len(earlier.parts) <= 1:
            self._ends.pop(earlier.digest, None)
        self._ends[call.digest] = call.digests[max(len(call.parts) - 1, 1) :]
        if call.digest not in self._stored:
            earlier = self._continued_by(call, earlier.same) or earlier
            parts = {} if settings_digest in self._stored else {settings_digest: settings()}
            parts |= self._new_messages(call, earlier)
            self._stored.update(parts, [call.digest])
            record: Record = {"type": "prompt", "digest": call.digest, "base": earlier.digest or None}
            if earlier.run:
                record |= {"base": None, "carried": [earlier.run, earlier.digest]}
            record.update(messages=_pieces(call.parts[earlier.same :], earlier), settings=settings_digest, parts=parts)
            with self._lock:
                self._unwritten.append(record)
        self._by_messages[call.digests[-1]] = call.digest

    def take_unwritten(self) -> list[Record]:
        """Records wait here until a call is really made, so that a replay writes nothing."""
        with self._lock:
            records, self._unwritten = self._unwritten, []
        return records

    def to_go_on_from(self) -> dict[bytes, str]:
        """The digest of each stored prompt that no other goes on from, by the digest of its messages.

        It is also listed without its last message, which may be an instruction, as when a speaker is chosen.
        """
        unwritten = {record["digest"] for record in self._unwritten}
        return {start: digest for digest, starts in self._ends.items() if digest not in unwritten for start in starts}

    def _continued_by(self, call: LastCall, same: int) -> Earlier | None:
        """A prompt that has more in common with this one than the last has, as when an agent takes turns with two."""
        for length in range(len(call.parts), same, -1):
            if digest := self._by_messages.get(call.digests[length]):
                return Earlier(digest, length)
            if found := self._elsewhere.get(call.digests[length]):
                return Earlier(found[1], length, run=found[0])
        return None

    def _new_messages(self, call: LastCall, earlier: Earlier) -> Iterator[tuple[str, MessageDict]]:
        in_earlier = set(earlier.parts)
        for index, digest in enumerate(call.parts[earlier.same :]):
            if digest not in self._stored and digest not in in_earlier:
                whole = _storable(call.messages[earlier.same + index])
                replaces_one = index < len(earlier.parts) and earlier.parts[index] in self._stored
                yield digest, _abridged(whole, earlier, index) if replaces_one else whole


def _pieces(added: Sequence[str], earlier: Earlier) -> list[Piece]:
    same, dropped = earlier.same, earlier.parts
    if not dropped:
        return [[0, same], *added] if same else [*added]
    first_place = {digest: index for index, digest in reversed(list(enumerate(dropped)))}
    pieces: list[Any] = [[0, same]] if same else []
    following = len(dropped)  # the index in `dropped` that would extend the last range
    for digest in added:
        if following < len(dropped) and dropped[following] == digest:
            pieces[-1][1] += 1
            following += 1
        elif (index := first_place.get(digest)) is not None:
            pieces.append([same + index, same + index + 1])
            following = index + 1
        else:
            pieces.append(digest)
            following = len(dropped)
    return pieces


def _storable(message: MessageDict) -> MessageDict:
    """As JSON data with keys struck out."""
    stored: MessageDict = json.loads(redact(_as_json(message)))
    return stored


def _abridged(stored: MessageDict, earlier: Earlier, index: int) -> MessageDict:
    text, other = stored.get("content"), earlier.messages[index].get("content")
    if not (isinstance(text, str) and isinstance(other, str)):
        return stored
    other = redact(other)
    start = _shared_length(text, other)
    end = _shared_length(text[start:][::-1], other[start:][::-1])
    if start + end < _SHORTEST_SHARED_TEXT:
        return stored
    return stored | {"content": text[start : len(text) - end], _LIKE: [earlier.parts[index], start, end]}


def _shared_length(first: str, second: str) -> int:
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect(lengths, False, key=lambda length: first[:length] != second[:length])


class Prompts:
    """Reads the prompts of a stored run. `store` has the earlier turns, if the run is a turn of a session."""

    def __init__(self, history: History, store: Store) -> None:
        self._store = store
        self._records = history.prompts
        self._parts = {digest: part for record in history.prompts.values() for digest, part in record["parts"].items()}

    def of(self, digest: str) -> tuple[list[Record], Record] | None:
        """The messages and settings of the request with this digest. None if the release that ran it stored none.

        One note stands for messages that are in a journal which has been deleted.
        """
        if (record := self._records.get(digest)) is None:
            return None
        chain = list(self._back_from(record))
        first = chain[-1][1]
        lost = first["messages"][0][1] if "carried" in first else 0
        places: list[tuple[Prompts, str] | None] = [None] * lost
        for holder, link in reversed(chain):
            earlier, places = places, []
            for piece in link["messages"]:
                places += [(holder, piece)] if isinstance(piece, str) else earlier[piece[0] : piece[1]]
        messages: list[Record] = []
        for is_kept, group in groupby(places, bool):
            alike: list[Any] = list(group)
            messages += [holder._message(part) for holder, part in alike] if is_kept else [_note_of_loss(len(alike))]
        return messages, self._parts[record["settings"]]

    def _back_from(self, record: Record | None) -> Iterator[tuple["Prompts", Record]]:
        """The record and each that it builds on, with the run that holds it, as far as they are still stored."""
        holder, runs = self, set()
        while record is not None:
            yield holder, record
            run, base = record.get("carried") or (None, record["base"])
            if run in runs:  # a fork has taken a deleted run's name
                return
            if run:
                runs.add(run)
                holder = Prompts(History(self._store.read(run) or []), self._store)
            record = holder._records.get(base)

    def _message(self, digest: str) -> Record:
        chain = [self._parts[digest]]
        while _LIKE in chain[-1]:
            chain.append(self._parts[chain[-1][_LIKE][0]])
        message: Record = chain.pop()
        for part in reversed(chain):
            (_, start, end), other = part[_LIKE], message["content"]
            message = part | {"content": other[:start] + part["content"] + other[len(other) - end :]}
            del message[_LIKE]
        return message


def _note_of_loss(count: int) -> Record:
    text = f"[The journal of an earlier turn has been deleted. Messages not shown: {count}.]"
    return {"role": "system", "content": text}
