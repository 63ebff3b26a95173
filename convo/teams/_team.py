"""`Team`: the agents that a team file describes, ready for tasks."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from convo.agents._conversable import ConversableAgent
from convo.agents._result import ChatResult
from convo.models._config_lists import ModelChoice
from convo.runtime._drive import call_method, run_async, run_sync
from convo.runtime._errors import MisuseError

if TYPE_CHECKING:
    from convo.tools._mcp import MCPServer


class Team:
    """Made by `TeamFile.build`. `agents` has each agent by its name. Close it, to stop its MCP servers."""

    def __init__(
        self,
        agents: dict[str, ConversableAgent],
        *,
        sender: ConversableAgent,
        recipient: ConversableAgent,
        work_dir: Path,
        max_turns: int | None,
        models: Sequence[ModelChoice],
    ) -> None:
        self.agents = agents
        self.work_dir = work_dir
        self._sender = sender
        self._recipient = recipient
        self._max_turns = max_turns
        self._models = models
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
        """Work on `task`. The agents remember earlier tasks, and the team's limits start afresh."""
        return run_sync(self._run(task, silent))

    async def a_run(self, task: str, *, silent: bool = False) -> ChatResult:
        return await run_async(self._run(task, silent))

    def close(self) -> None:
        run_sync(self._close())

    async def a_close(self) -> None:
        await run_async(self._close())

    async def _run(self, task: str, silent: bool) -> ChatResult:
        if not isinstance(task, str) or not task.strip():
            raise MisuseError("The task must be text, and cannot be empty.")
        if self._closed:
            raise MisuseError("This team is closed. Build another.")
        if not self._busy.acquire(blocking=False):
            raise MisuseError("This team is still on another task. Wait for it, or build a team for each task.")
        options = {"message": task, "clear_history": False, "max_turns": self._max_turns, "silent": silent}
        try:
            result: ChatResult = await call_method(self._sender, "initiate_chat", self._recipient, **options)
        finally:
            self._busy.release()
        return result

    async def _close(self) -> None:
        self._closed = True
        for server in self._servers:
            await call_method(server, "close")
