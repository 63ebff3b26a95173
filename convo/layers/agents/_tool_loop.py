"""What `ReAct` and `FuncCall` share: turns of asking and acting, until there is an answer."""

from collections.abc import Sequence
from typing import Any

from convo.layers._messages import ACTION, OBSERVATION
from convo.layers.actions._executor import ActionExecutor
from convo.layers.agents._agent import Agent
from convo.layers.schema import ActionReturn, AgentMessage, AgentReturn
from convo.runtime._budget import ends_this_chat
from convo.runtime._chat import StopReason, cost_report, current_chat, note_stop
from convo.runtime._errors import BudgetExceeded, ConfigError

Step = dict[str, Any]

DEFAULT_MAX_TURN = 10


class ToolLoop(Agent):
    def __init__(
        self,
        llm: Any,
        tools: Any = (),
        system_prompt: Any = None,
        max_turn: int = DEFAULT_MAX_TURN,
        *,
        actions: Any = (),
        action_executor: Any = (),
        **options: Any,
    ) -> None:
        if isinstance(max_turn, bool) or not isinstance(max_turn, int) or max_turn < 1:
            raise ConfigError(f"max_turn must be a whole number of at least 1, not {max_turn!r}.")
        super().__init__(llm, system_prompt, **options)
        self.max_turn = max_turn
        given = [each for each in (tools, actions, action_executor) if each]
        is_executor = len(given) == 1 and isinstance(given[0], ActionExecutor)  # which may get more actions later
        self.actions: ActionExecutor = given[0] if is_executor else ActionExecutor(given)

    def chat(self, message: Any, session_id: Any = 0, **kwargs: Any) -> AgentReturn:
        """A call, with the steps that led to its answer and the reason why it stopped."""
        return _returned(self(message, session_id=session_id, **kwargs))

    async def achat(self, message: Any, session_id: Any = 0, **kwargs: Any) -> AgentReturn:
        return _returned(await self.acall(message, session_id=session_id, **kwargs))

    async def _take_turn(self, session_id: Any, steps: list[Step], options: dict[str, Any]) -> AgentMessage | None:
        """Ask the model once, and do as it says. Gives the answer, if that is what it said."""
        raise NotImplementedError

    def _send_back(self, said: str, problem: str, session_id: Any, steps: list[Step]) -> None:
        steps.append({"type": "error", "content": problem})
        self._observe(said, "parser", problem, session_id)

    def _observe(self, said: str, source: str, observation: str, session_id: Any) -> None:
        action = AgentMessage(sender=self.name, content=said, type=ACTION)
        self.memory.add([action, AgentMessage(sender=source, content=observation, type=OBSERVATION)], session_id)

    async def _forward(
        self, incoming: Sequence[AgentMessage], session_id: Any, options: dict[str, Any]
    ) -> AgentMessage:
        steps: list[Step] = []
        try:
            for _ in range(self.max_turn):
                if answer := await self._take_turn(session_id, steps, options):
                    return _ended(answer, steps, "terminated")
        except BudgetExceeded as error:
            if not ends_this_chat(error):
                raise
            return _ended(AgentMessage(sender=self.name, content=f"No answer was reached. {error}"), steps, "budget")
        excuse = f"No answer was reached within max_turn ({self.max_turn})."
        return _ended(AgentMessage(sender=self.name, content=excuse), steps, "max_turns")


def tool_step(returned: ActionReturn) -> Step:
    outcome = {"result": returned.result, "errmsg": returned.errmsg, "state": returned.state}
    return {"type": "tool", "content": {"name": returned.type, "args": returned.args, **outcome}}


def _ended(reply: AgentMessage, steps: list[Step], stop_reason: StopReason) -> AgentMessage:
    note_stop(stop_reason)
    cost = cost_report([chat.ledger] if (chat := current_chat()) else [])
    reply.extra_info = {**(reply.extra_info or {}), "inner_steps": steps, "stop_reason": stop_reason, "cost": cost}
    return reply


def _returned(reply: AgentMessage) -> AgentReturn:
    extra = reply.extra_info if isinstance(reply.extra_info, dict) else {}  # a hook may have replaced the reply
    return AgentReturn(
        reply.content, **{key: extra[key] for key in ("inner_steps", "stop_reason", "cost") if key in extra}
    )
