"""Chains of agents."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

from convo.layers.agents._agent import Agent, AgentTree, AsyncAgent, AsyncStreamingAgent, StreamingAgent
from convo.layers.schema import AgentMessage
from convo.layers.utils import _built
from convo.runtime._errors import MisuseError


class Sequential(Agent):
    """Passes each agent's reply to the next, and returns the last reply.

    A call may give `exit_at`, the number of the last step, from 0. Past the last agent, the chain starts again.

    Args:
        *agents: The agents, one by one, in a list, in a dict by name, or as (name, agent) pairs. Index this object to
            get one back.
        **options: Passed to `Agent`.

    Raises:
        MisuseError: If there are no agents, or one is not a layers `Agent`.

    Example:
        ```python
        writer = Agent(llm_config, "Write a haiku.", name="writer")
        translator = Agent(llm_config, "Translate into French.", name="translator")
        print(Sequential(writer, translator)("Autumn rain").content)
        ```
    """

    def __init__(self, *agents: Any, **options: Any) -> None:
        super().__init__(**options)
        self._steps: dict[str, Agent] = {}
        given: Any = [_built(each) for each in agents]
        if len(given) == 1 and isinstance(given[0], Iterable) and not isinstance(given[0], Agent | str):
            given = given[0]
        for index, each in enumerate(given.items() if isinstance(given, Mapping) else given):
            self.add_agent(*(each if isinstance(each, tuple) and len(each) == 2 else (index, each)))
        if not self._steps:
            raise MisuseError("Sequential takes one or more agents of convo.layers, and was given none.")

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, key: int | str) -> Agent:
        return list(self._steps.values())[key] if isinstance(key, int) else self._steps[key]

    def add_agent(self, name: Any, agent: Any) -> None:
        """Put `agent` at the end of the chain under `name`, or in place of the one that has that name."""
        if not isinstance(agent := _built(agent), Agent):
            raise MisuseError(f"Sequential takes one or more agents of convo.layers, not {agent!r}.")
        self._steps[str(name)] = agent

    def _children(self) -> dict[str, AgentTree]:
        return {name.removeprefix("_steps."): agent for name, agent in super()._children().items()}

    async def _forward(
        self, incoming: Sequence[AgentMessage], session_id: Any, options: dict[str, Any]
    ) -> AgentMessage:
        options = dict(options)
        exit_at = options.pop("exit_at", None)
        if exit_at is not None and not (isinstance(exit_at, int) and exit_at >= 0):
            raise MisuseError(f"exit_at is the number of the last step, 0 or more, not {exit_at!r}.")
        for agent in islice(cycle(list(self._steps.values())), len(self) if exit_at is None else exit_at + 1):
            incoming = [await agent._call(incoming, session_id, options)]
        return incoming[0]


class AsyncSequential(AsyncAgent, Sequential):
    """A `Sequential` whose call is awaited."""


class StreamingSequential(StreamingAgent, Sequential):
    """A `Sequential` whose call is `stream`."""


class AsyncStreamingSequential(AsyncStreamingAgent, Sequential):
    """A `Sequential` whose call is `astream`."""
