"""The turn loop, which keeps the stack flat however long a chat runs.

`send` calls `receive`, which ends by sending a reply. Were that a plain call, each message would add stack frames.
So the loop leaves a one-shot baton for the `receive` that it is about to reach, and that `receive` hands its reply
back through the baton. A `receive` that finds no baton meant for it becomes a loop itself.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from convo.runtime._drive import call_method
from convo.runtime._messages import Reply


@dataclass(slots=True)
class Baton:
    speaker: Any
    listener: Any
    taken: bool = False
    expired: bool = False
    reply: Reply = None
    silent: bool | None = False


_baton: ContextVar[Baton | None] = ContextVar("convo_baton", default=None)


def take_baton(speaker: Any, listener: Any) -> Baton | None:
    baton = _baton.get()
    if baton is None or baton.taken or baton.speaker is not speaker or baton.listener is not listener:
        return None
    baton.taken = True
    return baton


async def pass_on(baton: Baton | None, speaker: Any, reply: Reply, listener: Any, silent: bool | None) -> None:
    """Send `reply`, and every reply that follows from it."""
    if baton is not None and not baton.expired:
        baton.reply, baton.silent = reply, silent
        return
    while reply is not None:
        baton = Baton(speaker, listener)
        token = _baton.set(baton)
        try:
            await call_method(speaker, "send", reply, listener, silent=silent)
        finally:
            baton.expired = True
            _baton.reset(token)
        speaker, listener, reply, silent = listener, speaker, baton.reply, baton.silent
