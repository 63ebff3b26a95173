"""The interfaces between the steps of a call: fallback to provider, and provider to HTTP."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from convo.models._entry import Entry
from convo.runtime._messages import MessageDict


class TextSink(Protocol):
    """Receives a reply's text as it is streamed."""

    def write(self, text: str) -> None:
        """Take the next piece of the answer."""

    def write_reasoning(self, text: str) -> None:
        """Take the next piece of the model's reasoning."""

    def abandon(self) -> None:
        """Discard what was written so far, because the attempt failed."""


@dataclass(frozen=True, slots=True)
class Answer:
    """A provider's reply to one request."""

    response: dict[str, Any]  # in the shape of a Chat Completions response
    cost: float | None = None  # in US dollars, or None if the provider does not know
    client_response: Any = None  # the object that a custom client returned


class Provider(Protocol):
    """Answers for one entry of a config list: a server, a custom client or the embedded model."""

    entry: Entry

    @property
    def name(self) -> str:
        """The vendor, as events report it."""

    @property
    def label(self) -> str:
        """How an error names this entry."""

    @property
    def identity(self) -> Hashable:
        """A key that is equal for providers which should share a circuit breaker."""

    def list_price(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        """A call's cost in US dollars: 0 if it is free or reported only afterwards, and None if it is unknown."""

    async def complete(self, messages: list[MessageDict], sink: TextSink | None) -> Answer:
        """Make one attempt to answer `messages`. Text goes to `sink`, if there is one, as it arrives."""


class ReplyReader(Protocol):
    """Turns one API's reply, streamed or whole, into a Chat Completions response."""

    @property
    def has_ended(self) -> bool:
        """Whether the stream's last event has been read."""

    def read_event(self, event: dict[str, Any]) -> bool:
        """Take the next event of a stream. Return False if it only keeps the connection alive."""

    def finish_stream(self, *, was_closed: bool) -> dict[str, Any]:
        """Return the response that the events add up to. `was_closed` says whether `[DONE]` followed them.

        Raises:
            BadReply: If the stream ended early.
        """

    def read_whole(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return the response for a `body` that was not streamed. Raises `BadReply` if it is not a completion."""


class ApiRequest(NamedTuple):
    """A request in one API's format.

    Attributes:
        path: The path under the base URL.
        body: The JSON body.
        reader: Reads the reply.
        resumption: Gives the request for the rest of the reply if the server has paused it, and otherwise None.
    """

    path: str
    body: dict[str, Any]
    reader: ReplyReader
    resumption: "Callable[[], ApiRequest | None] | None" = None
