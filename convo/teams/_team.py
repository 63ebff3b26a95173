"""`Team`: the agents that a team file describes, ready for tasks."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from convo.agents._chat import ChatResult
from convo.agents._conversable import ConversableAgent
from convo.models._config_lists import ModelChoice
from convo.runtime._budget import budget
from convo.runtime._drive import call_method, run_async, run_blocking, run_sync
from convo.runtime._errors import MisuseError

if TYPE_CHECKING:
    from convo.journal._run import DoubtPolicy
    from convo.tools._mcp import MCPServer


class Team:
    """Made by `TeamFile.build`. `agents` has each agent by its name. Close it, to stop what it has started."""

    def __init__(
        self,
        agents: dict[str, ConversableAgent],
        *,
        sender: ConversableAgent,
        recipient: ConversableAgent,
        work_dir: Path,
        max_turns: int | None,
        models: Sequence[ModelChoice],
        budget: Mapping[str, Any] | None = None,
        in_doubt: "DoubtPolicy | None" = None,
    ) -> None:
        self.agents = agents
        self.work_dir = work_dir
        self._sender = sender
        self._recipient = recipient
        self._max_turns = max_turns
        self._models = models
        self._budget = budget
        self._in_doubt = in_doubt  # for whoever opens a journal around this team
        self._servers: list[MCPServer] = []
        self._busy = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.a_close()

    def run(self, task: str, *, silent: bool = False) -> ChatResult:
        """Work on `task`. The agents remember earlier tasks, and the team's limits and budget start afresh."""
        return run_sync(self._run(task, silent))

    async def a_run(self, task: str, *, silent: bool = False) -> ChatResult:
        return await run_async(self._run(task, silent))

    def close(self) -> None:
        run_sync(self._close())

    async def a_close(self) -> None:
        await run_async(self._close())

    def _code_is_isolated(self) -> bool:
        """Whether all the code that this team may run is kept from the rest of the machine. Its tools never are."""
        return all(getattr(executor, "isolated", False) for executor in self._executors())

    def _executors(self) -> list[Any]:
        """Asking for an agent's executor has it chosen."""
        executors = (agent.code_executor for agent in self.agents.values())
        return [executor for executor in executors if executor is not None]

    async def _run(self, task: str, silent: bool) -> ChatResult:
        if not isinstance(task, str) or not task.strip():
            raise MisuseError("The task must be text, and cannot be empty.")
        if self._closed:
            raise MisuseError("This team is closed. Build another.")
        if not self._busy.acquire(blocking=False):
            raise MisuseError("This team is still on another task. Wait for it, or build a team for each task.")
        options = {"message": task, "clear_history": False, "max_turns": self._max_turns, "silent": silent}
        try:
            with budget(**self._budget) if self._budget else nullcontext():
                result: ChatResult = await call_method(self._sender, "initiate_chat", self._recipient, **options)
        finally:
            self._busy.release()
        return result

    async def _close(self) -> None:
        self._closed = True
        async with AsyncExitStack() as closing:  # so that one failure leaves nothing else running
            for server in self._servers:
                closing.push_async_callback(call_method, server, "close")
            for agent in self.agents.values():
                if stop := agent._code_runner.stopper():
                    closing.push_async_callback(run_blocking, stop)
