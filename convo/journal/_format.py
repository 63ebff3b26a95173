"""The journal's format: its lines, and the tree of chats and steps that they describe.

A journal is JSON Lines, with a version in the first line and a running checksum in each. Every later release must read
what this one writes. Each line has a `type`, a `time`, and a `crc` that continues the line before. Version 2 has these
types, with these other fields:

    run        `version`; `prompts`, the edition of convo's own prompts (1 if absent); `about`, which says how to start
               the program again, and for a fork has `forked_from`; `edited`, the last kept step of an edited fork.
               A later `run` line replaces it.
    started    `id` (steps from 1 up, chats from -1 down), `kind`, `parent`, `lane` (the job), `since` (the line at
               which each job above it was started), `agent`, `digest`, `facts`, `topic`, `request`, `idempotent`, and
               `withheld` if a guardrail or a hook may replace what it holds
    prompt     `digest`; `parts`, the messages and settings that are new, by their digests (one with `$like` takes its
               start and end from another); `settings`; `messages`, each a digest or a range of those of the prompt
               `base`. With `carried`, a run's name and a prompt's digest, the ranges are of that prompt instead.
    finished   `id`; `result`, which for a tool may have its `context` changes, its `target`, and `stops`; `began_as`,
               for each object that the step has changed; `keys`, a fingerprint of each key that was struck out
    failed     `id`, `error`, `message`, `attributes`, `began_as`; for a group, `members`; for a budget's refusal,
               `limits` and `refused_by`
    cancelled  `id`, `began`, and `after` how many seconds of the run
    waiting, retry, skip, resumed
               `id`; for a question, any `approval`: the answer that approves, the calls and the code; for the retry of
               a failure that the program had built on, `taken_back`
    message    `parent`, `from`, `to`, `message`
    replayed   `first`, if a resumed run begins to write here; `lines`, as it came to them, if that was in another order
    spent      `id`, when a budget admits an attempt at that call
    ended      `error`; `causes`, the steps and chats that it came from, or `untraced`; `exit_unknown`; `began_as`, for
               values that changed in place

Under a budget, records also hold `budgets`: what each had spent, with the calls in flight. The `about` of a
`convo chat` is described in convo/teams/_chat_log.py.

A run that began in version 1 goes on in it, by that version's fingerprints. It knows a `convo.step` only by its name
and arguments, and numbers tasks and threads as they come. Its earlier calls have only excerpts of their prompts.
"""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from convo.runtime._effects import PROMPT_EDITION
from convo.runtime._errors import JournalError
from convo.runtime._secrets import redact, redact_reversibly

VERSION = 2

Record = dict[str, Any]

_CHECKSUM = b',"crc":"%08x"}\n'
_CHECKSUM_LENGTH = len(_CHECKSUM % 0)

State = Literal["started", "finished", "failed", "waiting", "retry", "skip"]

CHAT = "chat"
ROOT = 0
MAIN_LANE = "0"

_BRANCH_IN_VERSION_1 = re.compile(r"\.(\d+)\.(\d+)")

_as_line = json.JSONEncoder(separators=(",", ":"), default=str).encode


class Codec:
    """Each checksum continues the one before, so that a line which is lost or moved shows too."""

    def __init__(self) -> None:
        self._checksum = 0

    def encode(self, record: Record) -> bytes:
        text = _as_line(record)
        if (masked := redact(text)) != text and "result" in record and "keys" not in record:
            masked, fingerprints = redact_reversibly(text)
            masked = f'{masked[:-1]},"keys":{json.dumps(fingerprints)}}}'
        body = masked[:-1].encode()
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
            if number == 1 and isinstance(record, dict) and record.get("version", 1) not in range(1, VERSION + 1):
                raise JournalError(
                    f"{source} has format version {record['version']}, from a newer convo; "
                    f"this one reads up to version {VERSION}. Upgrade convo."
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
    """A chat or a step. Steps have ids from 1 up, which are the numbers that users see; chats from -1 down.

    Lines are counted without the "run" records, which a fork replaces.
    """

    id: int
    start: Record
    lane: str = MAIN_LANE  # the job that asked for it
    start_lines: list[int] = field(default_factory=list)
    line: int = 0  # of its latest start
    admitted: float = 0  # when a budget let it be sent
    state: State = "started"
    end: Record = field(default_factory=dict)
    cancellation: Record | None = None  # if the program gave up on it, which may have been just after it finished
    end_line: int = 0
    children: list["Node"] = field(default_factory=list)
    messages: int = 0
    last_message_line: int = 0
    # What `_rules` makes of it.
    stands: bool = False
    aftermath_of: tuple[int, ...] = ()

    @property
    def kind(self) -> str:
        kind: str = self.start["kind"]
        return kind

    @property
    def first_line(self) -> int:
        return self.start_lines[0]

    @property
    def since(self) -> dict[str, int]:
        """For each lane above its own: the line that the program had come to when it started the next job down."""
        return dict(zip(lanes_above(self.lane), self.start.get("since", ()), strict=False))

    @property
    def seconds(self) -> float:
        """How long it took, less any wait for a budget."""
        last = self.end or self.cancellation or self.start
        seconds: float = max(last["time"] - max(self.start["time"], self.admitted), 0)
        return seconds

    @property
    def may_have_taken_effect(self) -> bool:
        """Whether it began, never ended, and is not safe to repeat."""
        began = self.cancellation is None or self.cancellation["began"]
        return self.state == "started" and self.kind != CHAT and not self.start["idempotent"] and began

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


def lanes_above(lane: str) -> list[str]:
    """The lanes of the job that started this one, of the job that started that, and so on."""
    return [lane[:end] for end, character in enumerate(lane) if character == "/"]


def branch_lane(lane: str, fork: int, branch: int) -> str:
    """The lane of one of several calls that the engine runs side by side."""
    return f"{lane}/calls#{fork}/#{branch}"


def is_in_a_branch(lane: str) -> bool:
    return "/calls#" in lane


class History:
    """A journal's records, read into a tree of chats and steps."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.header: Record = {}
        self.version = VERSION
        self.prompt_edition = PROMPT_EDITION
        self.edited = 0  # in a fork, the last step whose model call is kept although its request has changed
        self.ending: Record | None = None
        self.lines = 0
        self.finished_line = 0  # where the program last came to its end
        self.nodes = {ROOT: Node(ROOT, {"kind": CHAT})}
        self.transcript: list[Record] = []
        self.prompts: dict[str, Record] = {}
        self.budgets: dict[str, list[float]] = {}  # by tag, what each had spent
        self.began_as: dict[str, set[str]] = {}  # see `_identity`
        self.replayed_at: dict[int, tuple[int, int]] = {}  # for a line that a later attempt came to out of its turn
        self.attempts: list[int] = []  # the first line of each attempt that resumed the run
        self.fresh_orders: list[int] = []  # of those, the ones that did not replay it in order
        self.taken_back: list[tuple[Node, int, int]] = []  # a setback to be tried again, its line, and the line now
        self._failed_since_an_effect: list[Node] = []
        self._forks: dict[tuple[int, str], list[str]] = {}
        for record in records:
            self._read(record)

    @property
    def steps(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.id > 0]

    def header_with(self, about: Record) -> Record:
        header = {"type": "run", "version": self.version, "prompts": self.prompt_edition, "about": about}
        return header | {"edited": self.edited} if self.edited else header

    def _read(self, record: Record) -> None:
        kind = record["type"]
        self.ending = record if kind == "ended" else None
        self.budgets.update(record.get("budgets", ()))
        for now, first in record.get("began_as", {}).items():
            self.began_as.setdefault(now, set()).add(first)
        if kind == "run":
            self.header, self.version = record, record["version"]
            self.prompt_edition, self.edited = record.get("prompts", 1), record.get("edited", 0)
            return
        self.lines += 1
        if kind == "started":
            self._read_start(record)
        elif kind == "message":
            parent = self.nodes[record["parent"]]
            parent.messages, parent.last_message_line = parent.messages + 1, self.lines
            self.transcript.append(record)
        elif kind == "prompt":
            self.prompts.setdefault(record["digest"], record)
        elif kind == "ended":
            self._read_ending(record)
        elif kind == "replayed":
            self._read_replay(record)
        elif kind == "spent":
            node = self.nodes[record["id"]]
            node.admitted = node.admitted if node.admitted >= node.start["time"] else record["time"]
        else:
            self._read_change(self.nodes[record["id"]], record)

    def _read_start(self, record: Record) -> None:
        if (node := self.nodes.get(record["id"])) is None:
            node = self.nodes[record["id"]] = Node(record["id"], record)
            self.nodes[record["parent"]].children.append(node)
        node.start, node.line, node.state, node.end, node.cancellation = record, self.lines, "started", {}, None
        node.start_lines.append(self.lines)
        node.lane = self._lane_in_version_1(record) if "position" in record else record["lane"]

    def _lane_in_version_1(self, record: Record) -> str:
        """That version named a branch after the position in its lane at which it set out, as in "0.3.1"."""
        lane: str = record["lane"].partition(".")[0]
        for position, branch in _BRANCH_IN_VERSION_1.findall(record["lane"]):
            forks = self._forks.setdefault((record["parent"], lane), [])
            if position not in forks:
                forks.append(position)
            lane = branch_lane(lane, forks.index(position), int(branch))
        return lane

    def _read_replay(self, record: Record) -> None:
        if record["first"]:
            self.attempts.append(self.lines)
            self.fresh_orders += [self.lines] if "lines" in record else []
        self.replayed_at |= {line: (self.lines, index) for index, line in enumerate(record.get("lines", ()))}

    def _read_ending(self, record: Record) -> None:
        if record["error"] is None and not record.get("exit_unknown"):
            self.finished_line = self.lines
        causes = list(filter(None, map(self.nodes.get, record.get("causes", ()))))  # a fork may lack some
        if record.get("untraced"):  # any of these may be the cause, and only other model calls were built on them
            causes = [
                node for node in self._failed_since_an_effect if self.nodes[node.start["parent"]].state != "finished"
            ]
        self.taken_back += [(node, node.end_line, self.lines) for node in causes]
        if record["error"] is None:
            self._failed_since_an_effect.clear()

    def _read_change(self, node: Node, record: Record) -> None:
        kind: Any = record["type"]
        if record.get("taken_back"):
            self.taken_back.append((node, node.end_line, self.lines))
        node.cancellation, node.end_line = record if kind == "cancelled" else None, self.lines
        if kind == "failed":
            self._failed_since_an_effect.append(node)
        elif kind in ("finished", "cancelled") and node.kind not in ("model", CHAT):
            self._failed_since_an_effect.clear()
        elif kind == "finished" and self._failed_since_an_effect:  # the program may have tried again by itself
            others = (each for each in self._failed_since_an_effect if each.start["digest"] != node.start["digest"])
            self._failed_since_an_effect = list(others)
        if kind == "resumed" and node.state == "failed":
            node.state, node.end = "started", {}
        elif kind not in ("cancelled", "resumed"):
            node.state, node.end = kind, record
