"""An agent or a group, as a tool for another agent's model."""

from collections.abc import Callable
from typing import Annotated, Any

from convo.agents._protocols import Agent
from convo.io._transcript import is_silent
from convo.runtime._drive import call_method, run_sync
from convo.tools._tool import Tool


class Delegation(Tool):
    _exclusive = True  # the agents behind it hold one conversation at a time

    def __init__(
        self, agent: Agent, requester: Agent, name: str | None, description: str | None, chat_options: dict[str, Any]
    ) -> None:
        from convo.models._wire import wire_name

        self._agent = agent
        self._requester = requester
        self._chat_options = {"max_turns": 1, **chat_options}
        described = description or f"Give a task to {agent.name}, and get the outcome. {agent.description}"
        super().__init__(self._delegate, name=name or wire_name(agent.name), description=described, idempotent=True)

    def __call__(self, task: str) -> Any:
        return run_sync(self._delegate(task))

    async def _invoke(self, call: Callable[[], Any]) -> Any:
        return await call()  # engine code, which follows the driver of the chat around it

    async def _delegate(self, task: Annotated[str, "The whole task. Those who get it see nothing else."]) -> Any:
        options = {"silent": is_silent(), **self._chat_options, "message": task}
        result = await call_method(self._requester, "initiate_chat", self._agent, **options)
        return result.summary
