"""A memory that looks old rounds up in the knowledge store."""

import copy
from collections.abc import Iterable
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self

from convo.agents.capabilities._transforms import checked_count
from convo.knowledge._embedders import EmbedderChoice, embedder_for
from convo.knowledge._store import Store
from convo.layers._messages import text_of
from convo.layers.memory._memory import Memory, Round, latest
from convo.layers.schema import AgentMessage
from convo.runtime._drive import run_blocking

_SOURCE = "rounds"


class VectorMemory(Memory):
    """Keeps everything. The model sees the latest `max_history` rounds, after the `top_k` older ones that fit best.

    They are found by keyword; with an `embedding_model`, such as "all-MiniLM-L6-v2" (the `rag` extra), by meaning too.
    """

    def __init__(self, top_k: int = 3, max_history: int = 2, *, embedding_model: EmbedderChoice = None) -> None:
        super().__init__()
        self.top_k = checked_count("top_k", top_k) or 0
        self.max_history = checked_count("max_history", max_history) or 0
        self._embedder = embedder_for(embedding_model)
        self._indexed = 0
        self._recalled: list[int] = []

    def load(self, messages: Iterable[Any]) -> None:
        super().load(messages)
        self._indexed, self._recalled = 0, []
        if (store := vars(self).pop("_store", None)) is not None:
            store.close()

    @cached_property
    def _store(self) -> Store:
        return Store(embedder=self._embedder)

    def _like_this(self, owner: Any) -> Self:
        made = copy.copy(self)  # the embedder is shared, and the store is not
        vars(made).pop("_store", None)
        made.load([])
        made._owner = owner
        return made

    def _shown(self) -> list[AgentMessage]:
        finished, current = self._rounds()
        recalled = [finished[number] for number in self._recalled]
        return [*chain(*recalled, *latest(finished, self.max_history)), *current]

    async def _prepare(self) -> None:
        finished, current = self._rounds()
        if older := finished[: max(len(finished) - self.max_history, 0)]:
            self._recalled = await run_blocking(partial(self._best, older, _text(current)))

    def _best(self, older: list[Round], query: str) -> list[int]:
        for number in range(self._indexed, len(older)):
            self._store.add(_SOURCE, _text(older[number]), {"round": number})
            self._indexed = number + 1
        return sorted(found.metadata["round"] for found in self._store.search(query, self.top_k))


def _text(messages: Round) -> str:
    return "\n".join(map(text_of, messages))
