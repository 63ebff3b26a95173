"""A pattern group whose tools change the context. With KILL_AT, it kills itself at that line of its journal."""

import asyncio
import datetime
import json
import os
import signal
from pathlib import Path

import convo
from convo.agentchat import a_initiate_group_chat, run_group_chat
from convo.agentchat import group as g
from convo.agentchat.group.patterns import DefaultPattern
from convo.journal._store import FileLog
from convo.testing import ScriptedModel, tool_call


def note(effect):
    with Path("effects.log").open("a") as log:
        print(effect, file=log)


def add_item(item: str, context_variables: g.ContextVariables) -> str:
    """Adds to the basket, and does not return the context."""
    note(item)
    context_variables["basket"].append(item)
    context_variables.remove("coupon")
    return "added"


def charge(context_variables: g.ContextVariables) -> g.ReplyResult:
    """Takes the money."""
    note("charge")
    paid = g.ContextVariables({"paid": (3 * len(context_variables["basket"]), datetime.date(2026, 1, 2))})
    return g.ReplyResult(message="charged", context_variables=paid, target=g.RandomAgentTarget(["router"]))


def agent(name, reply, **options):
    return convo.ConversableAgent(name, llm_config=ScriptedModel(reply, price=(1, 1)).llm_config, **options)


def shop(request):
    if request["messages"][-1]["role"] != "tool":
        return [tool_call("add_item", item="tea"), tool_call("add_item", item="jam")]
    return tool_call(request["tools"][-1]["function"]["name"])


def team():
    shopper, till = (
        agent("shopper", shop, functions=add_item),
        agent("till", lambda _: tool_call("charge"), functions=charge),
    )
    brief = convo.UpdateSystemMessage("Paid {paid} for {basket}.")
    porter = agent("porter", lambda request: request["messages"][0]["content"], update_agent_state_before_reply=brief)
    router = agent("router", [])
    is_full = g.ExpressionAvailableCondition("len(${basket}) == 2")
    shopper.register_handoff(g.OnCondition(target=g.AgentTarget(till), condition="It is full.", available=is_full))
    router.register_handoff(
        g.OnContextCondition(target=g.AgentTarget(porter), condition=g.StringContextCondition("paid"))
    )
    return DefaultPattern(shopper, [shopper, till, router, porter], context_variables={"basket": [], "coupon": 5})


def die_at(line):
    append, lines = FileLog.append, iter(range(1, 10**6))

    def append_and_die(*arguments):
        append(*arguments)
        if next(lines) == line:
            os.kill(os.getpid(), signal.SIGKILL)

    FileLog.append = append_and_die


def main(mode, line=None):
    if line:
        die_at(line)
    with convo.durable("shop", in_doubt="retry"):
        if mode == "async":
            result, context, _ = asyncio.run(a_initiate_group_chat(team(), "Tea and jam."))
            messages, summary = result.chat_history, result.summary
        else:
            response = run_group_chat(team(), "Tea and jam.")
            messages, summary, context = response.messages, response.summary, response.context_variables
    Path("result.json").write_text(json.dumps([repr(context), summary, [each["content"] for each in messages]]))
