"""Makes a pattern group treat the agent that gives it tasks as any team does."""

from typing import Any

from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.agents._replies import PASS, EngineReply, Verdict
from convo.agents._terms import terms_of
from convo.groupchat._routing import Routing
from convo.runtime._drive import call_method
from convo.runtime._messages import MessageDict, called_functions


def routing_of(agent: object) -> Routing | None:
    """None unless this is a pattern's manager."""
    terms = terms_of(agent)
    return terms if isinstance(terms, Routing) else None


def take_tasks_from(sender: ConversableAgent, routing: Routing) -> None:
    """A sender that always asks is asked before tools run, although the group's hidden member runs them.

    A user with nothing to say ends the task, and what it has to say later is the next task.
    """
    if routing.user is sender and sender._default_auto_reply == "":
        sender._default_auto_reply = None

    async def ask_sender(executor: Any, messages: list[MessageDict], manager: Agent | None, config: Any) -> Verdict:
        handoffs = {tool.name for agent in routing.everyone for tool in routing.extra_tools(agent)}
        only_hands_over = all(call.get("name") in handoffs for call in called_functions(messages[-1]))
        if only_hands_over or sender.human_input_mode != "ALWAYS":
            return PASS
        verdict: Verdict = await call_method(sender, "check_termination_and_human_reply", messages, manager)
        return verdict

    routing.executor._reply_order.insert(0, EngineReply("ask_sender", ask_sender))
