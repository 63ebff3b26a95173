"""The memory of one session, and the kinds that simply forget.

Memories count in rounds. A round runs up to the agent's answer, and so holds every tool call with its result.
"""

import copy
from collections.abc import Callable, Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import to_jsonable_python

from convo.agents.capabilities._protocols import AgentCapability
from convo.agents.capabilities._transforms import checked_count
from convo.layers._messages import ACTION, OBSERVATION, SUMMARY, as_message
from convo.layers.schema import AgentMessage
from convo.tools._results import result_text

if TYPE_CHECKING:
    from convo.agents._conversable import ConversableAgent

Round = list[AgentMessage]


class Memory(AgentCapability):
    """Keeps everything. For a kind of your own, override `add` or `get_memory`."""

    _owner: "ConversableAgent | None" = None

    def __init__(self) -> None:
        self.memory: list[AgentMessage] = []

    def add(self, messages: Any) -> None:
        """Remember a message, or a list of them."""
        self.memory += map(as_message, messages if isinstance(messages, list | tuple) else [messages])

    def get_memory(
        self, recent_n: int | None = None, filter_func: Callable[[int, AgentMessage], bool] | None = None
    ) -> list[AgentMessage]:
        """What the model is shown: or only the latest few of that, or those for which `filter_func(index, message)`."""
        shown = self._shown()[-recent_n:] if recent_n else self._shown()
        return [each for index, each in enumerate(shown) if filter_func is None or filter_func(index, each)]

    def save(self) -> list[dict[str, Any]]:
        """Every message, as JSON data. What JSON cannot hold becomes text."""
        return [to_jsonable_python(dict(each), fallback=result_text, bytes_mode="base64") for each in self.memory[:]]

    def load(self, messages: Iterable[Any]) -> None:
        """Remember these messages, and no others."""
        self.memory = [as_message(each) for each in messages]

    def add_to_agent(self, agent: "ConversableAgent") -> None:
        """Let a memory like this one decide what the agent sees of each conversation. Its history stays whole."""
        from convo.layers.memory._attached import attach

        attach(self, agent)

    def _shown(self) -> list[AgentMessage]:
        return self.memory

    async def _prepare(self) -> None:
        """Called when new messages have been added, before they are answered."""

    def _like_this(self, owner: "ConversableAgent") -> Self:
        """An empty memory with the same settings."""
        made = copy.deepcopy(self, {id(self.memory): [], id(self._owner): self._owner})
        made._owner = owner
        return made

    def _rounds(self) -> tuple[list[Round], Round]:
        """The finished rounds, and the messages since."""
        rounds: list[Round] = [[]]
        for message in self.memory[:]:
            rounds[-1].append(message)
            is_own = message.sender == self._owner.name if self._owner else message.sender != "user"
            if is_own and message.type not in (ACTION, OBSERVATION, SUMMARY):
                rounds.append([])
        return rounds[:-1], rounds[-1]


class MemoryWithHistory(Memory):
    """Keeps the latest `max_history` rounds, besides the one in progress."""

    def __init__(self, max_history: int | None = 10) -> None:
        super().__init__()
        self.max_history = checked_count("max_history", max_history)

    def add(self, messages: Any) -> None:
        super().add(messages)
        finished, current = self._rounds()
        if self.max_history is not None:
            self.memory = [*chain.from_iterable(latest(finished, self.max_history)), *current]


class NoneMemory(MemoryWithHistory):
    """Forgets each round as it ends."""

    def __init__(self) -> None:
        super().__init__(0)


def latest(rounds: list[Round], count: int) -> list[Round]:
    return rounds[max(len(rounds) - count, 0) :]
