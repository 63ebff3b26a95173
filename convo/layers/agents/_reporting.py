"""To the engine, one call of an agent is a short chat: it has a cost, events, and a place of its own in a journal."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from convo.agents._chat import announce_end
from convo.agents._conversable import ConversableAgent
from convo.layers._acting import acting
from convo.layers._messages import text_of
from convo.layers.schema import AgentMessage
from convo.runtime._chat import open_chat
from convo.runtime._events import ChatStarted, anyone_listening, emit
from convo.runtime._gate import announce, chat_scope
from convo.runtime._messages import Message


@dataclass(eq=False)
class _Caller:
    name: str


async def as_chat(
    agent: ConversableAgent,
    incoming: list[AgentMessage],
    session_id: Any,
    answer: Callable[[], Awaitable[AgentMessage]],
) -> AgentMessage:
    caller: Any = acting.get() or _Caller(incoming[-1].sender if incoming else "user")
    texts = [text_of(each) for each in incoming]
    with open_chat(silent=True, cache=None) as chat, acting.using(agent):
        async with chat_scope(caller, agent, (session_id, texts)) as replayed:
            if anyone_listening():
                parties = {"agent": caller, "recipient": agent.name, "_recipient": agent}
                emit(ChatStarted(**parties, parent_id=chat.parent.id if chat.parent else None, replayed=replayed))
            for text in texts:
                announce(caller, agent, Message(text, caller.name))
            try:
                reply = await answer()
            except BaseException as error:
                announce_end(caller, chat, stop_reason=None, error=type(error).__name__, replayed=replayed)
                raise
            summary, stop_reason = text_of(reply), chat.stop_reason or "terminated"
            if stop_reason != "budget":  # a resumed run may yet give the real answer in its place
                announce(agent, caller, Message(summary, agent.name))
            announce_end(caller, chat, stop_reason=stop_reason, summary=summary, error=None, replayed=replayed)
            return reply
