"""The journal's format: its lines, and the tree of chats and steps that they describe.

A journal is JSON Lines, with a version in the first line and a running checksum in each. Every later release must read
what this one writes: see docs/durable-runs.md for the records.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from convo.runtime._effects import PROMPT_EDITION
from convo.runtime._errors import JournalError
from convo.runtime._secrets import redact

VERSION = 1

Record = dict[str, Any]

_CHECKSUM = b',"crc":"%08x"}\n'
_CHECKSUM_LENGTH = len(_CHECKSUM % 0)

State = Literal["started", "finished", "failed", "waiting", "retry", "skip"]
Slot = tuple[str, int]  # a lane, and a position in it

CHAT = "chat"
ROOT = 0


class Codec:
    """Each checksum continues the one before, so that a line which is lost or moved shows too."""

    def __init__(self) -> None:
        self._checksum = 0

    def encode(self, record: Record) -> bytes:
        body = redact(json.dumps(record, separators=(",", ":"), default=str))[:-1].encode()
        self._checksum = zlib.crc32(body, self._checksum)
        return body + _CHECKSUM % self._checksum

    def decode(self, lines: Iterable[bytes], source: str) -> list[Record]:
        """The records in whole lines."""
        records: list[Record] = []
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if number == 1 and isinstance(record, dict) and record.get("version", VERSION) != VERSION:
                raise JournalError(
                    f"{source} has format version {record['version']}, from a newer convo; "
                    f"this one reads version {VERSION}. Upgrade convo."
                )
            self._checksum = zlib.crc32(line[:-_CHECKSUM_LENGTH], self._checksum)
            if record is None or not line.endswith(_CHECKSUM % self._checksum):
                raise JournalError(
                    f"{source} is damaged at line {number}, and has been left as it is. Restore it from a copy; "
                    f"or keep only its first {number - 1} lines, and what came after them will be done again."
                )
            del record["crc"]
            records.append(record)
        return records


@dataclass(slots=True, eq=False)
class Node:
    """A chat or a step. Steps have ids from 1 up, which are the numbers that users see; chats from -1 down."""

    id: int
    start: Record
    state: State = "started"
    end: Record = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)
    messages: int = 0
    claimed: bool = False

    @property
    def kind(self) -> str:
        kind: str = self.start["kind"]
        return kind

    @property
    def slot(self) -> Slot:
        return self.start["lane"], self.start["position"]

    @property
    def is_in_doubt(self) -> bool:
        return self.state == "started" and self.kind != CHAT and not self.start["idempotent"]

    @property
    def title(self) -> str:
        request, agent = self.start["request"], self.start["agent"]
        what = {"model": "call to", "code": "code in", "tool": "tool", "question": "question to"}.get(self.kind, "step")
        return f"{what} {request['name']}" + (f", by {agent}" if agent else "")

    def steps_within(self) -> Iterator["Node"]:
        for child in self.children:
            if child.kind != CHAT:
                yield child
            yield from child.steps_within()


class History:
    """A journal's records, read into a tree of chats and steps."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.header: Record = {}
        self.prompt_edition = PROMPT_EDITION
        self.ending: Record | None = None
        self.nodes = {ROOT: Node(ROOT, {"kind": CHAT})}
        self.transcript: list[Record] = []
        self.budgets: dict[str, list[float]] = {}  # by tag, the most that each had spent
        for record in records:
            self._read(record)

    @property
    def steps(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.id > 0]

    def header_with(self, about: Record) -> Record:
        return {"type": "run", "version": VERSION, "prompts": self.prompt_edition, "about": about}

    def _read(self, record: Record) -> None:
        kind: Any = record["type"]
        self.ending = record if kind == "ended" else None
        self.budgets.update(record.get("budgets", ()))
        if kind == "run":
            self.header, self.prompt_edition = record, record.get("prompts", 1)
        elif kind == "message":
            self.nodes[record["parent"]].messages += 1
            self.transcript.append(record)
        elif kind == "started" and record["id"] not in self.nodes:
            node = self.nodes[record["id"]] = Node(record["id"], record)
            self.nodes[record["parent"]].children.append(node)
        elif kind == "started":  # another try
            node = self.nodes[record["id"]]
            node.start, node.state, node.end = record, "started", {}
        elif kind != "ended":
            node = self.nodes[record["id"]]
            node.state, node.end = kind, record
