"""The kinds of memory, and the hook that applies one to a `ConversableAgent`.

Memories count in rounds. A round ends with the agent's answer, so a tool call is never parted from its result.
"""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self

from pydantic_core import to_jsonable_python

from convo.agents._conversable import ConversableAgent
from convo.agents.capabilities._protocols import AgentCapability
from convo.agents.capabilities._transforms import checked_count
from convo.knowledge._embedders import EmbedderChoice, embedder_for
from convo.knowledge._store import Store
from convo.layers._calls import acting_agent
from convo.layers._messages import ACTION, OBSERVATION, SUMMARY, as_message, text_of, to_model_message
from convo.layers.llms._base import as_model
from convo.layers.schema import AgentMessage
from convo.models._wrapper import ask
from convo.runtime._copying import CopyableLock
from convo.runtime._drive import is_sync, run_blocking, run_sync
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import MessageDict, as_prose, content_text, copy_plain, has_calls, is_call_result
from convo.tools._results import result_text

Round = list[AgentMessage]

_SUMMARY_REQUEST = (
    "Condense the conversation above for someone who has to carry it on. Keep every name, number, decision and open "
    "request. Reply with the summary alone."
)
_SUMMARY_HEADING = "Summary of the conversation so far:\n"

_STORE_SOURCE = "rounds"

_MAX_CONVERSATIONS = 64  # an evicted one is rebuilt from its history
_CHAT_MESSAGE_KEY = "original"


class Memory(AgentCapability):
    """The messages of one session, all of which are kept. For a kind of your own, override `add` or `get_memory`.

    Args:
        recent_n: If given, the model is shown only the latest this many messages, whatever their rounds.
    """

    recent_n: int | None = None
    _owner: ConversableAgent | None = None

    def __init__(self, recent_n: int | None = None) -> None:
        self.memory: list[AgentMessage] = []
        if recent_n is not None:
            self.recent_n = checked_count("recent_n", recent_n)

    def add(self, messages: Any) -> None:
        """Store `messages`: a string, a dict or an `AgentMessage`, or a list of these."""
        self.memory += map(as_message, messages if isinstance(messages, list | tuple) else [messages])

    def get_memory(
        self, recent_n: int | None = None, filter_func: Callable[[int, AgentMessage], bool] | None = None
    ) -> list[AgentMessage]:
        """Return the messages that the model is shown, oldest first.

        Args:
            recent_n: If given, only the latest this many.
            filter_func: If given, only those of them for which `filter_func(index, message)` is true.
        """
        recent_n = recent_n or self.recent_n
        shown = self._visible_messages()[-recent_n:] if recent_n else self._visible_messages()
        return [each for index, each in enumerate(shown) if filter_func is None or filter_func(index, each)]

    def delete(self, index: int | Iterable[int]) -> None:
        """Remove the stored message at `index`, or those at several."""
        positions = range(len(self.memory))
        doomed = {positions[each] for each in ([index] if isinstance(index, int) else index)}
        self.load([each for position, each in enumerate(self.memory) if position not in doomed])

    def save(self) -> list[dict[str, Any]]:
        """Return every stored message as JSON data, for `load`. What JSON cannot hold becomes text."""
        return [to_jsonable_python(dict(each), fallback=result_text, bytes_mode="base64") for each in self.memory[:]]

    def load(self, messages: Iterable[Any], overwrite: bool = True) -> None:
        """Store `messages`, such as those from `save`. With `overwrite` they replace the others."""
        loaded = [as_message(each) for each in ([messages] if isinstance(messages, dict) else messages)]
        self.memory = loaded if overwrite else self.memory + loaded

    def add_to_agent(self, agent: ConversableAgent) -> None:
        """Make a memory like this one decide what `agent` sees of each conversation. Its history stays whole.

        Raises:
            MisuseError: If it is a layers `Agent`, which takes `memory=` instead.
        """
        if hasattr(agent, "forward"):
            raise MisuseError(f"{agent.name} has a memory of its own. Pass this one as memory=... when you make it.")
        agent.register_hook("process_all_messages_before_reply", _HistoryHook(self, agent))

    def _visible_messages(self) -> list[AgentMessage]:
        return self.memory

    async def _before_reply(self) -> None:
        """Called when new messages have been added, before they are answered."""

    def _empty_copy(self, owner: ConversableAgent) -> Self:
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
    """Keeps the latest `max_history` rounds, besides the one in progress. None keeps them all.

    Example:
        ```python
        agent = Agent(llm_config, memory=MemoryWithHistory(max_history=5))
        ```
    """

    def __init__(self, max_history: int | None = 10) -> None:
        super().__init__()
        self.max_history = checked_count("max_history", max_history)

    def add(self, messages: Any) -> None:
        """Store `messages`, then drop the rounds that are too old."""
        super().add(messages)
        finished, current = self._rounds()
        if self.max_history is not None:
            self.memory = [*chain.from_iterable(_latest_rounds(finished, self.max_history)), *current]


class NoneMemory(MemoryWithHistory):
    """Forgets each round as it ends."""

    def __init__(self) -> None:
        super().__init__(0)


def _latest_rounds(rounds: list[Round], count: int) -> list[Round]:
    return rounds[max(len(rounds) - count, 0) :]


class SummaryMemory(Memory):
    """Has a model replace the older rounds with a summary.

    Args:
        llm: The model that writes it. The default is the agent's own.
        max_history: A summary is written once there are more rounds than this.
        keep: How many of the latest rounds stay as they are.

    Raises:
        ConfigError: If `keep` is more than `max_history`.
    """

    def __init__(self, llm: Any = None, max_history: int = 10, keep: int = 2) -> None:
        super().__init__()
        checked_count("max_history", max_history)
        if checked_count("keep", keep) is None or keep > max_history:
            raise ConfigError(f"keep must be at most max_history ({max_history}), not {keep!r}. Lower it.")
        self.llm = None if llm is None else as_model(llm)
        self.max_history = max_history
        self.keep = keep

    async def _before_reply(self) -> None:
        finished, _ = self._rounds()
        if len(finished) <= self.max_history:
            return
        old = list(chain.from_iterable(finished[: len(finished) - self.keep]))
        transcript = "\n\n".join(f"{each.sender}: {text_of(each)}" for each in old)
        reply = await self._ask([{"role": "user", "content": f"{transcript}\n\n{_SUMMARY_REQUEST}"}])
        if summary := content_text(reply.get("content")).strip():  # an empty one would lose everything
            self.memory[: len(old)] = [AgentMessage(sender="memory", content=_SUMMARY_HEADING + summary, type=SUMMARY)]

    async def _ask(self, messages: list[MessageDict]) -> MessageDict:
        with acting_agent.using(None):  # keeps the summary out of the agent's stream
            if llm := self.llm or getattr(self._owner, "llm", None):
                return await llm._reply(messages, {})
        if self._owner is None or self._owner.client is None:
            raise ConfigError("This agent has no model to write summaries with. Pass one: SummaryMemory(llm).")
        return await ask(self._owner.client, messages, agent=None, tools=None, functions=None, response_format=None)


class VectorMemory(Memory):
    """Keeps everything, and shows the model the latest rounds after the older ones that best match the new message.

    Its index is in memory, and is rebuilt after `load_state_dict`.

    Args:
        top_k: The most older rounds to show.
        max_history: How many of the latest rounds to show.
        embedding_model: "all-MiniLM-L6-v2", a config entry or a function, to search by meaning as well as by keyword.
            It needs the `rag` extra.
    """

    def __init__(self, top_k: int = 3, max_history: int = 2, *, embedding_model: EmbedderChoice = None) -> None:
        super().__init__()
        self.top_k = checked_count("top_k", top_k) or 0
        self.max_history = checked_count("max_history", max_history) or 0
        self._embedder = embedder_for(embedding_model)
        self._indexed = 0
        self._recalled: list[int] = []

    def load(self, messages: Iterable[Any], overwrite: bool = True) -> None:
        """As `Memory.load`, with the same `messages` and `overwrite`. The search index is discarded."""
        super().load(messages, overwrite)
        self._indexed, self._recalled = 0, []
        if (store := vars(self).pop("_store", None)) is not None:
            store.close()

    @cached_property
    def _store(self) -> Store:
        return Store(embedder=self._embedder)

    def _empty_copy(self, owner: Any) -> Self:
        made = copy.copy(self)  # the embedder is shared, and the store is not
        vars(made).pop("_store", None)
        made.load([])
        made._owner = owner
        return made

    def _visible_messages(self) -> list[AgentMessage]:
        finished, current = self._rounds()
        recalled = [finished[number] for number in self._recalled]
        return [*chain(*recalled, *_latest_rounds(finished, self.max_history)), *current]

    async def _before_reply(self) -> None:
        finished, current = self._rounds()
        if older := finished[: max(len(finished) - self.max_history, 0)]:
            self._recalled = await run_blocking(partial(self._best_rounds, older, _round_text(current)))

    def _best_rounds(self, older: list[Round], query: str) -> list[int]:
        for number in range(self._indexed, len(older)):
            self._store.add(_STORE_SOURCE, _round_text(older[number]), {"round": number})
            self._indexed = number + 1
        return sorted(found.metadata["round"] for found in self._store.search(query, self.top_k))


def _round_text(messages: Round) -> str:
    return "\n".join(map(text_of, messages))


@dataclass(eq=False)
class _Conversation:
    memory: Memory
    seen: list[MessageDict] = field(default_factory=list)


class _HistoryHook:
    """Applies a memory to a `ConversableAgent`, whose hooks get a whole history and are not told whose it is."""

    def __init__(self, prototype: Memory, agent: ConversableAgent) -> None:
        self._prototype = prototype
        self._agent = agent
        self._idle: list[_Conversation] = []
        self._lock = CopyableLock()

    def __call__(self, messages: list[MessageDict]) -> Any:
        """Sync, so that both kinds of chat run it. In an async chat it returns a coroutine, which is awaited."""
        return run_sync(self._visible_messages(messages)) if is_sync() else self._visible_messages(messages)

    async def _visible_messages(self, messages: list[MessageDict]) -> list[MessageDict]:
        system = messages[:1] if messages and messages[0].get("role") == "system" else []
        history = messages[len(system) :]
        conversation = self._take_conversation(history)
        new = copy_plain(history[len(conversation.seen) :])
        conversation.memory.add([self._to_agent_message(each) for each in new])
        conversation.seen += new
        await conversation.memory._before_reply()
        shown = [self._to_chat_message(each) for each in conversation.memory.get_memory()]
        with self._lock:
            self._idle = [*self._idle, conversation][-_MAX_CONVERSATIONS:]
        return system + (shown or history[-1:])

    def _take_conversation(self, history: list[MessageDict]) -> _Conversation:
        """Find the conversation that `history` continues. A cleared or edited history starts a new one."""
        with self._lock:
            for each in reversed(self._idle):
                if each.seen == history[: len(each.seen)]:
                    self._idle.remove(each)
                    return each
        return _Conversation(self._prototype._empty_copy(self._agent))

    def _to_agent_message(self, message: MessageDict) -> AgentMessage:
        kind = ACTION if has_calls(message) else OBSERVATION if is_call_result(message) else None
        other = message.get("name") if message.get("name") != self._agent.name else None
        sender = self._agent.name if message.get("role") == "assistant" else other or "user"
        content = as_prose([message])[0].get("content")
        return AgentMessage(sender=sender, content=content, type=kind, extra_info={_CHAT_MESSAGE_KEY: message})

    def _to_chat_message(self, message: AgentMessage) -> MessageDict:
        if message.type == SUMMARY:  # in a user's message, code that it quotes would look as if it were to be run
            return {"role": "system", "content": message.content}
        original = message.extra_info.get(_CHAT_MESSAGE_KEY) if isinstance(message.extra_info, dict) else None
        return copy_plain(original) if original else to_model_message(message, self._agent.name)
