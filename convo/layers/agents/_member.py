"""How a layers agent answers in a chat or a group. Its session there is the agent that it talks to."""

from collections.abc import Sequence
from typing import Any, Protocol

from convo.agents._mailbox import Mailbox
from convo.agents._protocols import Agent as Peer
from convo.agents._replies import Verdict
from convo.layers._messages import text_of
from convo.layers.memory._sessions import Sessions
from convo.layers.schema import AgentMessage
from convo.runtime._chat import Group
from convo.runtime._messages import MessageDict, Origin, as_prose, content_text, has_calls


class Member(Protocol):
    """What answering in a chat needs from a layers `Agent`."""

    memory: Sessions
    _mailbox: Mailbox

    @property
    def name(self) -> str: ...

    def reset(self, session_id: Any, *, recursive: bool) -> None: ...

    async def _call(self, given: Sequence[Any], session_id: Any, options: dict[str, Any]) -> AgentMessage: ...


async def reply(agent: Member, messages: list[MessageDict], sender: Peer | None, config: Any) -> Verdict:
    session_id = object() if sender is None else sender  # bare messages belong to no conversation
    spoke_at = [index for index, each in enumerate(messages) if _is_own(each)]
    if not spoke_at:  # a new conversation, or one whose history was cleared
        agent.reset(session_id, recursive=True)
    unheard = messages[spoke_at[-1] + 1 :] if agent.memory.get_memory(session_id) else messages
    incoming = [_heard(agent, each, in_group=isinstance(sender, Group)) for each in unheard]
    try:
        text = text_of(await agent._call(incoming, session_id, {}))
    finally:
        if sender is None:
            agent.reset(session_id, recursive=True)
    agent._mailbox.note_draft(sender, text, Origin(from_model=True))
    return True, text


def _is_own(message: MessageDict) -> bool:
    return message.get("role") == "assistant" and not has_calls(message)  # anyone's call has that role


def _heard(agent: Member, message: MessageDict, *, in_group: bool) -> AgentMessage:
    content, name = as_prose([message])[0].get("content"), message.get("name")
    if _is_own(message):
        return AgentMessage(sender=agent.name, content=content)
    return AgentMessage(
        sender=name or "user", content=f"{name}: {content_text(content)}" if in_group and name else content
    )
