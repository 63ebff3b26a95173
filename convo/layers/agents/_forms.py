"""`Sequential`, and the agents whose plain call is `acall`, `stream` or `astream`."""

from collections.abc import Mapping, Sequence
from typing import Any

from convo.layers.agents._agent import Agent
from convo.layers.schema import AgentMessage
from convo.runtime._drive import run_async
from convo.runtime._errors import MisuseError


class AsyncAgent(Agent):
    __call__ = Agent.acall

    async def forward(self, *message: AgentMessage, session_id: Any = 0, **kwargs: Any) -> Any:
        return await run_async(self._forward(message, session_id, kwargs))


class StreamingAgent(Agent):
    __call__ = Agent.stream


class AsyncStreamingAgent(AsyncAgent):
    __call__ = Agent.astream  # type: ignore[assignment]


class Sequential(Agent):
    """Passes each agent's reply to the next. It takes the agents one by one, in a list, or in a dict by name."""

    def __init__(self, *agents: Any, **options: Any) -> None:
        super().__init__(**options)
        given = agents[0] if len(agents) == 1 and isinstance(agents[0], list | tuple | Mapping) else agents
        self._steps = {str(key): each for key, each in (given.items() if hasattr(given, "items") else enumerate(given))}
        if not self._steps or not all(isinstance(each, Agent) for each in self._steps.values()):
            raise MisuseError(f"Sequential takes one or more agents of convo.layers, not {given!r}.")

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, key: int | str) -> Agent:
        agent: Agent = list(self._steps.values())[key] if isinstance(key, int) else self._steps[key]
        return agent

    def _children(self) -> dict[str, Agent]:
        return {name.removeprefix("_steps."): agent for name, agent in super()._children().items()}

    async def _forward(
        self, incoming: Sequence[AgentMessage], session_id: Any, options: dict[str, Any]
    ) -> AgentMessage:
        for agent in self._steps.values():
            incoming = [await agent._call(incoming, session_id, options)]
        return incoming[0]
