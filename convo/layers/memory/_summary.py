"""A memory that has a model condense what is old."""

from itertools import chain
from typing import Any

from convo.agents.capabilities._transforms import checked_count
from convo.layers._acting import acting
from convo.layers._messages import SUMMARY, text_of
from convo.layers.llms._given import as_model
from convo.layers.memory._memory import Memory
from convo.layers.schema import AgentMessage
from convo.models._wrapper import ask
from convo.runtime._errors import ConfigError
from convo.runtime._messages import MessageDict, content_text

_REQUEST = (
    "Condense the conversation above for someone who has to carry it on. Keep every name, number, decision and open "
    "request. Reply with the summary alone."
)
_HEADING = "Summary of the conversation so far:\n"


class SummaryMemory(Memory):
    """Once there are more than `max_history` rounds, all but the latest `keep` give way to a summary.

    `llm` writes it; by default, the agent's own model does.
    """

    def __init__(self, llm: Any = None, max_history: int = 10, keep: int = 2) -> None:
        super().__init__()
        checked_count("max_history", max_history)
        if checked_count("keep", keep) is None or keep > max_history:
            raise ConfigError(f"keep must be at most max_history ({max_history}), not {keep!r}. Lower it.")
        self.llm = None if llm is None else as_model(llm)
        self.max_history = max_history
        self.keep = keep

    async def _prepare(self) -> None:
        finished, _ = self._rounds()
        if len(finished) <= self.max_history:
            return
        old = list(chain.from_iterable(finished[: len(finished) - self.keep]))
        transcript = "\n\n".join(f"{each.sender}: {text_of(each)}" for each in old)
        reply = await self._ask([{"role": "user", "content": f"{transcript}\n\n{_REQUEST}"}])
        if summary := content_text(reply.get("content")).strip():  # an empty one would lose everything
            self.memory[: len(old)] = [AgentMessage(sender="memory", content=_HEADING + summary, type=SUMMARY)]

    async def _ask(self, messages: list[MessageDict]) -> MessageDict:
        with acting.using(None):  # it is not the agent speaking, so it stays out of the agent's stream
            if llm := self.llm or getattr(self._owner, "llm", None):
                return await llm._reply(messages, {})
        if self._owner is None or self._owner.client is None:
            raise ConfigError("This agent has no model to write summaries with. Pass one: SummaryMemory(llm).")
        return await ask(self._owner.client, messages, agent=None, tools=None, functions=None, response_format=None)
