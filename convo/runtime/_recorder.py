"""What the gate needs from a durable run's journal, and where it finds the current one."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

from convo.runtime._ambient import Ambient
from convo.runtime._effects import Effect

R = TypeVar("R")

# A run replays only if it asks what it asked before. So any change to a built-in prompt raises this, and keeps the old
# wording for the runs that began with it.
PROMPT_EDITION = 3

Action = Callable[[], Awaitable[R]]
Job = Callable[[], Coroutine[Any, Any, R]]


class Recorder(Protocol):
    """The place in a durable run's journal that the current code has reached."""

    prompt_edition: int

    async def perform(self, effect: Effect[R], action: Action[R]) -> R: ...

    def chat(self, sender: Any, recipient: Any, opening: Any) -> AbstractAsyncContextManager[bool]:
        """Around a chat. Gives whether an earlier run saw that chat to its end."""

    def message(self, sender: str, recipient: str, message: dict[str, Any]) -> bool:
        """Note a message for the transcript. Returns whether an earlier run did so already."""

    def branches(self, jobs: Sequence[Job[R]]) -> Sequence[Job[R]]:
        """The jobs, each with a place of its own, whichever of them happens to start first."""


recorder: Ambient[Recorder] = Ambient("convo_recorder")
