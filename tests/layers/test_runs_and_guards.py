"""`run`, guardrails, tool hooks and `with LLMConfig(...)`, on layers agents."""

import contextlib
import json

import pytest

import convo
from cast import bot
from convo.agentchat.group.guardrails import RegexGuardrail
from convo.layers.agents import Agent, FuncCall, Sequential
from convo.testing import ScriptedModel, tool_call


def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


def clerk():
    return Agent(ScriptedModel(lambda _: "It is card 4111.").llm_config, name="clerk")


def cards():
    return RegexGuardrail("cards", r"card \d+", activation_message="No cards.")


def test_a_with_blocks_config_is_not_taken():
    with convo.LLMConfig(model="gpt-4o"):
        assert Agent().llm_config is False
        assert clerk().llm_config is False


def test_tools_for_one_run_are_refused_at_once():
    with pytest.raises(ValueError, match="runs its own tools"):
        clerk().run("1 + 2?", tools=[add])


def test_tool_hooks_hold_in_a_run():
    model = ScriptedModel([tool_call("add", a=1, b=2), "Ten."])
    agent = FuncCall(model.llm_config, [add])
    agent.register_hook("before_tool_call", lambda call: {"a": 5, "b": 5})
    agent.register_hook("after_tool_call", lambda call, result: f"{result}!")
    assert agent.run("1 + 2?").output == "Ten."
    assert model.requests[-1]["messages"][-1]["content"] == "10!"


@pytest.mark.parametrize("register", [Agent.register_input_guardrail, Agent.register_output_guardrail])
def test_a_guardrail_holds_in_a_run_and_no_call_gets_past_it(register):
    register(agent := clerk(), cards())
    assert agent.run("Is it card 1?").summary.startswith("No cards.")
    for caller in (agent, Sequential(agent)):
        with pytest.raises(ValueError, match="clerk has guardrails"):
            caller("Is it card 1?")


@pytest.mark.parametrize("is_durable", [False, True])
def test_a_withheld_reply_is_in_no_event(is_durable):
    for _ in ("first", "again"):
        (chain := Sequential(clerk())).register_output_guardrail(cards())
        with convo.durable("job") if is_durable else contextlib.nullcontext():
            shown = json.dumps([each.to_dict() for each in bot("user").chat_events(chain, message="?", max_turns=1)])
        assert "No cards." in shown
        assert "card 4111" not in shown
