"""The chat in progress: its tokens and cost, why it stopped, and the settings that its nested chats inherit."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypedDict

from convo.runtime._limits import limits, past_limit

UsageSummary = dict[str, Any]

_lock = threading.Lock()


class Usage(TypedDict):
    model: str
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cost: float
    cached: bool


class Ledger:
    __slots__ = ("actual", "total")

    def __init__(self) -> None:
        self.total: UsageSummary | None = None
        self.actual: UsageSummary | None = None

    def add(self, usage: Usage) -> None:
        with _lock:
            self.total = _with_call(self.total, usage)
            if not usage["cached"]:
                self.actual = _with_call(self.actual, usage)


def _with_call(summary: UsageSummary | None, usage: Any) -> UsageSummary:
    """A new summary, since a program may hold the old one."""
    summary = summary or {"total_cost": 0}
    row = _added_rows(summary.get(usage["model"], {}), usage)
    return {**summary, "total_cost": summary.get("total_cost", 0) + usage["cost"], usage["model"]: row}


def _added_rows(so_far: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "cost": so_far.get("cost", 0) + row["cost"],
        "prompt_tokens": so_far.get("prompt_tokens", 0) + row["prompt_tokens"],
        "completion_tokens": so_far.get("completion_tokens", 0) + row["completion_tokens"],
        "total_tokens": so_far.get("total_tokens", 0) + row["total_tokens"],
    }


def add_up(summaries: Iterable[Mapping[str, Any] | None]) -> UsageSummary:
    total: UsageSummary = {"total_cost": 0}
    for summary in summaries:
        for model, row in (summary or {}).items():
            if model == "total_cost":
                total[model] += row
            else:
                total[model] = _added_rows(total.get(model, {}), row)
    return total


def cost_report(ledgers: Iterable[Ledger]) -> dict[str, UsageSummary]:
    counted = list(ledgers)
    return {
        "usage_including_cached_inference": add_up(ledger.total for ledger in counted),
        "usage_excluding_cached_inference": add_up(ledger.actual for ledger in counted),
    }


def total_tokens(summary: UsageSummary) -> int:
    return sum(row["total_tokens"] for model, row in summary.items() if model != "total_cost")


StopReason = Literal[
    "terminated",
    "max_turns",
    "max_auto_replies",
    "max_round",
    "idle",
    "human_exit",
    "no_human",
    "no_reply",
    "no_speaker",
    "budget",
    "guardrail",
    "stopped",
]

_ids = itertools.count(1)


class Chat:
    __slots__ = ("cache", "depth", "id", "is_group", "ledger", "parent", "silent", "stop_reason")

    def __init__(self, parent: "Chat | None", *, silent: bool, cache: Any, is_group: bool) -> None:
        self.id = next(_ids)
        self.is_group = is_group
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.cache: Any = parent.cache if parent and cache is None else cache
        self.silent = silent
        self.ledger = Ledger()
        self.stop_reason: StopReason | None = None


_current: ContextVar[Chat | None] = ContextVar("convo_chat", default=None)
current_chat = _current.get


@contextmanager
def open_chat(*, silent: bool, cache: Any, is_group: bool = False) -> Iterator[Chat]:
    chat = Chat(_current.get(), silent=silent, cache=cache, is_group=is_group)
    if chat.depth > limits.chat_depth:
        raise past_limit("This nested chat (does a trigger match its own chat's replies?)", "chat_depth")
    token = _current.set(chat)
    try:
        yield chat
    finally:
        _current.reset(token)


def note_stop(reason: StopReason | None) -> None:
    """Say why no reply will follow. Each message that is sent after all takes it back, with None."""
    if chat := _current.get():
        chat.stop_reason = reason


def noted_stop() -> StopReason | None:
    chat = _current.get()
    return chat.stop_reason if chat else None


def charge(usage: Usage) -> None:
    """Count a model call towards the current chat and every chat around it."""
    chat = _current.get()
    while chat:
        chat.ledger.add(usage)
        chat = chat.parent


class Group:
    """An agent that stands for several others. A class rather than a protocol, which `isinstance` checks slowly."""

    _last_speaker: Any = None

    def _members(self) -> Sequence[Any]:
        raise NotImplementedError


def author_behind(sender: Any) -> Any:
    """Who wrote the message that `sender` has just sent. A group only passes on what its members say."""
    return sender._last_speaker if isinstance(sender, Group) else sender


def members_of(agent: object) -> Sequence[Any]:
    """The members of a group, or nobody for any other agent."""
    return agent._members() if isinstance(agent, Group) else ()
