"""An agent's memories, one for each session."""

import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from convo.agents._conversable import ConversableAgent
from convo.layers.memory._memory import Memory
from convo.layers.schema import AgentMessage
from convo.layers.utils import _built
from convo.runtime._copying import CopyableLock
from convo.runtime._drive import cancelled, is_sync, sleep
from convo.runtime._errors import Cancelled, ConfigError, MisuseError

_WAIT_SECONDS = 0.01

_held: ContextVar[tuple["_Turn", ...]] = ContextVar("convo_session_turns", default=())


class _Turn:
    def __init__(self) -> None:
        self.thread = threading.current_thread()


class Sessions:
    """The type of `agent.memory`: one `Memory` for each `session_id`, which is any hashable value."""

    def __init__(self, given: Any, owner: ConversableAgent) -> None:
        memory = _as_memory(given)
        self._owner = owner
        self._prototype = memory._empty_copy(owner)
        self._lock = CopyableLock()
        self._queues: dict[Any, deque[_Turn]] = {}
        self._memories: dict[Any, Memory] = {}
        if memory._owner is None:  # otherwise another agent has it
            memory._owner, self._memories[0] = owner, memory

    @property
    def memory_map(self) -> dict[Any, Memory]:
        """The memory of each session that has one."""
        return dict(self._memories)

    def get(self, session_id: Any = 0) -> Memory:
        """Return the memory of the session `session_id`, and create it if there is none."""
        with self._lock:
            if session_id not in self._memories:
                self._memories[session_id] = self._prototype._empty_copy(self._owner)
            return self._memories[session_id]

    def get_memory(self, session_id: Any = 0, **options: Any) -> list[AgentMessage]:
        """Return what the model is shown of the session `session_id`. `options` go to `Memory.get_memory`."""
        memory = self._memories.get(session_id)
        return [] if memory is None else memory.get_memory(**options)

    def add(self, messages: Any, session_id: Any = 0) -> None:
        """Store `messages` in the session `session_id`."""
        self.get(session_id).add(messages)

    def reset(self, session_id: Any = 0) -> None:
        """Forget the session `session_id`."""
        with self._lock:
            memory = self._memories.get(0) if session_id == 0 else self._memories.pop(session_id, None)
        if memory is not None:
            memory.load([])

    def _saved(self, session_id: Any) -> list[dict[str, Any]]:
        memory = self._memories.get(session_id)
        return [] if memory is None else memory.save()

    @asynccontextmanager
    async def _turn(self, session_id: Any) -> AsyncIterator[None]:
        """Calls in one session go one at a time, in the order they came, whichever thread or task makes them."""
        turn = _Turn()
        with self._lock:
            queue = self._queues.setdefault(session_id, deque())
            is_nested = bool(queue) and queue[0] in _held.get()
            if is_sync() and not is_nested and any(each.thread is turn.thread for each in queue):
                raise MisuseError("This call would wait for ever on a task of its own event loop. Use the async form.")
            queue.append(turn)
        token = _held.set((*_held.get(), turn))
        try:
            while not is_nested and queue[0] is not turn:
                if cancelled():
                    raise Cancelled("This call was cancelled.")
                await sleep(_WAIT_SECONDS)
            yield
        finally:
            _held.reset(token)
            with self._lock:
                queue.remove(turn)
                if not queue:
                    del self._queues[session_id]


def _as_memory(given: Any) -> Memory:
    given = _built(given)
    memory = Memory() if given is None else given() if isinstance(given, type) else given
    if not isinstance(memory, Memory):
        raise ConfigError(f"memory must be a Memory, such as MemoryWithHistory(max_history=5), not {given!r}.")
    return memory
