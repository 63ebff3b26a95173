"""What the fallback loop asks of anything that can answer."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from convo.models._entry import Entry
from convo.runtime._messages import MessageDict


class TextSink(Protocol):
    def write(self, text: str) -> None: ...

    def abandon(self) -> None:
        """What was written so far belongs to an attempt that failed."""


@dataclass(frozen=True, slots=True)
class Answer:
    response: dict[str, Any]  # in the shape of a Chat Completions response
    cost: float | None = None  # in US dollars, or None if the provider does not know
    client_response: Any = None  # the object that a custom client returned


class Provider(Protocol):
    entry: Entry

    @property
    def name(self) -> str:
        """The vendor, as events report it."""

    @property
    def label(self) -> str:
        """How an error names this entry."""

    @property
    def identity(self) -> Hashable:
        """Equal for providers that fail and recover together."""

    def list_price(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        """What such a call would cost: 0 if it is free or the provider says so only afterwards; None if unknown."""

    async def complete(self, messages: list[MessageDict], sink: TextSink | None) -> Answer:
        """Ask once. Text goes to `sink`, if there is one, as it arrives."""


class ReplyReader(Protocol):
    """Reads one of the two APIs' replies into a Chat Completions response."""

    def read_event(self, event: dict[str, Any]) -> None: ...

    def finish_stream(self) -> dict[str, Any]: ...

    def read_whole(self, body: dict[str, Any]) -> dict[str, Any]: ...


class ApiRequest(NamedTuple):
    path: str
    body: dict[str, Any]
    reader: ReplyReader
