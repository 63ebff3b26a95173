"""Stores what each model call was sent, in space that grows with the conversation and not with its square.

A `prompt` record holds only the messages that the journal lacks, and lists the rest as ranges of an earlier prompt. A
long message that is much like the one before it in that place holds only the text that differs.

A turn of a served session *carries* messages from the journal of an earlier turn. It carries a prompt's *tail*, which
is all but the first message, since the system message may change from turn to turn.
"""

import hashlib
import json
import threading
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from convo.journal._format import History, Record
from convo.journal._store import Store
from convo.runtime._errors import JournalError
from convo.runtime._messages import MessageDict
from convo.runtime._secrets import count_secrets, redact

Piece = str | list[int]  # the digest of a message, or a range of the earlier prompt's messages
# By the digest of a tail: the name of a run, and the digest of a prompt there whose own tail starts with it.
Tails = dict[str, tuple[str, str]]

NOTE_ROLE = "note"  # of what stands for carried messages that are lost. No real message has it.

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


class PromptWriter:
    """`tails` are those of the session's earlier turns. It is None for a run that is no turn of a session."""

    def __init__(self, history: History, tails: Tails | None) -> None:
        self._earlier_tails = tails
        self._own_tails: dict[str, list[str]] = {}  # by the digest of each prompt that no other goes on from
        self._stored = {*history.prompts, *(part for each in history.prompts.values() for part in each["parts"])}
        self._by_messages: dict[bytes, str] = {}
        self._unwritten: list[Record] = []
        self._lock = threading.Lock()

    def add(self, call: LastCall, earlier: Earlier, settings_digest: str, settings: Callable[[], Record]) -> None:
        tails = self._note_tails(call, earlier)
        if call.digest not in self._stored:
            earlier = self._continued_by(call, earlier.same) or earlier
            record = self._carrying(call, earlier, tails) or self._building_on(call, earlier)
            if settings_digest not in self._stored:
                record["parts"][settings_digest] = settings()
            self._stored.update(record["parts"], [call.digest])
            with self._lock:
                self._unwritten.append({"type": "prompt", "digest": call.digest, "settings": settings_digest, **record})
        self._by_messages[call.digests[-1]] = call.digest

    def take_unwritten(self) -> list[Record]:
        """Records wait here until a call is really made, so that a replay writes nothing."""
        with self._lock:
            records, self._unwritten = self._unwritten, []
        return records

    def tails_to_carry(self) -> dict[str, str]:
        """For later turns: by the digest of a tail, the digest of the stored prompt that has it."""
        unwritten = {record["digest"] for record in self._unwritten}
        return {tail: digest for digest, tails in self._own_tails.items() if digest not in unwritten for tail in tails}

    def _note_tails(self, call: LastCall, earlier: Earlier) -> dict[int, str]:
        """Returns the digests of the call's tail as far as each new message, by the number of messages up to there."""
        if self._earlier_tails is None:
            return {}
        tails = _tail_digests(call.parts, min(earlier.same, len(call.parts) - 2))
        # A prompt's last message may be an instruction that no later prompt has, as when a speaker is chosen.
        if len(earlier.parts) <= 1:
            self._own_tails.pop(earlier.digest, None)
        self._own_tails[call.digest] = list(tails.values())[-2:]
        return tails

    def _continued_by(self, call: LastCall, same: int) -> Earlier | None:
        """A prompt that has more in common with this one than the last has, as when an agent takes turns with two."""
        for length in range(len(call.parts), same, -1):
            if digest := self._by_messages.get(call.digests[length]):
                return Earlier(digest, length)
        return None

    def _carrying(self, call: LastCall, earlier: Earlier, tails: dict[int, str]) -> Record | None:
        """None unless an earlier turn has messages that `earlier` lacks."""
        known = self._earlier_tails or {}
        length = next((length for length in reversed(tails) if tails[length] in known), 0)
        if set(call.parts[max(earlier.same, 1) : length]) <= set(earlier.parts):
            return None
        own = {call.parts[index]: call.messages[index] for index in (0, *range(length, len(call.parts)))}
        return {
            "base": None,
            "carried": list(known[tails[length]]),
            "messages": [call.parts[0], [1, length], *call.parts[length:]],
            "parts": {digest: _storable(message) for digest, message in own.items() if digest not in self._stored},
        }

    def _building_on(self, call: LastCall, earlier: Earlier) -> Record:
        added, in_earlier, parts = call.parts[earlier.same :], set(earlier.parts), {}
        for index, digest in enumerate(added):
            if digest not in self._stored and digest not in in_earlier:
                whole = _storable(call.messages[earlier.same + index])
                replaces_one = index < len(earlier.parts) and earlier.parts[index] in self._stored
                parts[digest] = _abridged(whole, earlier, index) if replaces_one else whole
        return {"base": earlier.digest or None, "messages": _pieces(added, earlier), "parts": parts}


def _tail_digests(parts: Sequence[str], after: int) -> dict[int, str]:
    """The digest of `parts[1:length]`, for each `length` beyond `after`."""
    after = max(after, 1)
    so_far, digests = hashlib.blake2b("".join(parts[1:after]).encode(), digest_size=16), {}
    for length, part in enumerate(parts[after:], after + 1):
        so_far.update(part.encode())
        digests[length] = so_far.hexdigest()
    return digests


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
        self._earlier_turns: dict[str, Prompts] = {}  # by run

    def of(self, digest: str) -> tuple[list[Record], Record] | None:
        """The messages and settings of the request with this digest. None if the release that ran it stored none.

        One message with `NOTE_ROLE` stands for those that were carried from a journal which is lost.
        """
        if (record := self._records.get(digest)) is None:
            return None
        messages: list[Record] = []
        for is_kept, group in groupby(self._places(record), bool):
            alike: list[Any] = list(group)
            messages += [holder._message(part) for holder, part in alike] if is_kept else [_note_of_loss(len(alike))]
        return messages, self._parts[record["settings"]]

    def without_carrying(self, record: Record) -> Record:
        """A record of this run, in a form that needs no other journal, unless one that it needs is lost already."""
        if "carried" not in record:
            return record
        places = self._places(record)
        if len(kept := list(filter(None, places))) < len(places):
            return record
        carried = {part: holder._message(part) for holder, part in kept if holder is not self}
        rest = {name: value for name, value in record.items() if name != "carried"}
        return rest | {"messages": [part for _, part in kept], "parts": carried | record["parts"]}

    def _places(self, record: Record) -> list[tuple["Prompts", str] | None]:
        """For each message, the run that holds it and its digest. None for one that is lost."""
        chain = list(self._back_from(record))
        # The first record has a range only if it carries messages, and the chain has ended because they are lost.
        lost = max((piece[1] for piece in chain[-1][1]["messages"] if not isinstance(piece, str)), default=0)
        places: list[tuple[Prompts, str] | None] = [None] * lost
        for holder, link in reversed(chain):
            earlier, places = places, []
            for piece in link["messages"]:
                places += [(holder, piece)] if isinstance(piece, str) else earlier[piece[0] : piece[1]]
        return places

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
                holder = self._earlier_turn(run)
            record = holder._records.get(base)

    def _earlier_turn(self, run: str) -> "Prompts":
        if run not in self._earlier_turns:
            try:
                records = self._store.read(run)
            except JournalError:  # its damage must not hide this run's own steps
                records = None
            self._earlier_turns[run] = Prompts(History(records or []), self._store)
        return self._earlier_turns[run]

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
    text = f"[The journal of an earlier turn has been deleted, or cannot be read. Messages not shown: {count}.]"
    return {"role": NOTE_ROLE, "content": text}
