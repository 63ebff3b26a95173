"""A memory as a capability of a `ConversableAgent`, whose hook sees a whole history each time."""

import threading
from dataclasses import dataclass, field
from typing import Any, Protocol

from convo.agents._conversable import ConversableAgent
from convo.layers._messages import ACTION, OBSERVATION, SUMMARY, for_model
from convo.layers.schema import AgentMessage
from convo.runtime._drive import is_sync, run_sync
from convo.runtime._errors import MisuseError
from convo.runtime._messages import MessageDict, as_prose, copy_plain, has_calls, is_call_result

_MOST_CONVERSATIONS = 64  # one that drops out is read again from its history
_ORIGINAL = "original"


class Attachable(Protocol):
    """What the hook needs from a `Memory`."""

    def add(self, messages: Any) -> None: ...

    def get_memory(self) -> list[AgentMessage]: ...

    async def _prepare(self) -> None: ...

    def _like_this(self, owner: ConversableAgent) -> "Attachable": ...


def attach(pattern: Attachable, agent: ConversableAgent) -> None:
    if hasattr(agent, "forward"):
        raise MisuseError(f"{agent.name} has a memory of its own. Pass this one as memory=... when you make it.")
    agent.register_hook("process_all_messages_before_reply", _Attached(pattern, agent))


@dataclass(eq=False)
class _Conversation:
    memory: Attachable
    seen: list[MessageDict] = field(default_factory=list)


class _Attached:
    def __init__(self, pattern: Attachable, agent: ConversableAgent) -> None:
        self._pattern = pattern
        self._agent = agent
        self._idle: list[_Conversation] = []
        self._lock = threading.Lock()

    def __call__(self, messages: list[MessageDict]) -> Any:
        """A plain hook, so that it runs in every chat. An async chat awaits what it returns."""
        return run_sync(self._shown(messages)) if is_sync() else self._shown(messages)

    async def _shown(self, messages: list[MessageDict]) -> list[MessageDict]:
        system = messages[:1] if messages and messages[0].get("role") == "system" else []
        history = messages[len(system) :]
        conversation = self._take(history)
        new = copy_plain(history[len(conversation.seen) :])
        conversation.memory.add([self._remembered(each) for each in new])
        conversation.seen += new
        await conversation.memory._prepare()
        shown = [self._recalled(each) for each in conversation.memory.get_memory()]
        with self._lock:
            self._idle = [*self._idle, conversation][-_MOST_CONVERSATIONS:]
        return system + (shown or history[-1:])

    def _take(self, history: list[MessageDict]) -> _Conversation:
        """The conversation that this history carries on. One that was cleared or edited starts afresh."""
        with self._lock:
            for each in reversed(self._idle):
                if each.seen == history[: len(each.seen)]:
                    self._idle.remove(each)
                    return each
        return _Conversation(self._pattern._like_this(self._agent))

    def _remembered(self, message: MessageDict) -> AgentMessage:
        kind = ACTION if has_calls(message) else OBSERVATION if is_call_result(message) else None
        other = message.get("name") if message.get("name") != self._agent.name else None
        sender = self._agent.name if message.get("role") == "assistant" else other or "user"
        content = as_prose([message])[0].get("content")
        return AgentMessage(sender=sender, content=content, type=kind, extra_info={_ORIGINAL: message})

    def _recalled(self, message: AgentMessage) -> MessageDict:
        if message.type == SUMMARY:  # in a user's message, code that it quotes would look as if it were to be run
            return {"role": "system", "content": message.content}
        original = message.extra_info.get(_ORIGINAL) if isinstance(message.extra_info, dict) else None
        return copy_plain(original) if original else for_model(message, self._agent.name)
