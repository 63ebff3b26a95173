"""Pattern groups, typed results, approvals and replaced replies, through the service."""

import json

import pytest
from pydantic import BaseModel

import convo
from cast import fenced
from convo.agentchat.group import AgentTarget, RegexGuardrail, RevertToUserTarget
from convo.agentchat.group.patterns import DefaultPattern
from convo.teams import load_team
from help_desk import DESK, refunded, staff, write_desk

CARD = "4111111111111111"


class Said(BaseModel):
    said: str


def test_handoff_context_approval_and_output_outlive_the_process(process, configure):
    server = configure(staff)

    def restarted(client=None):
        if client:
            client.process.kill()
            client.process.wait()
        return process("--team", write_desk())

    client = restarted()
    first = client.chat("Hello", session_id="s").json()
    assert first["output"] == {"said": "billing at A {b} C after 0", "urgent": False}
    waiting = client.chat("Refund 7", session_id="s").json()
    question = waiting["question"]
    assert (question["is_approval"], question["code_blocks"], refunded()) == (True, [], [])
    assert question["tool_calls"] == [{"name": "refund", "arguments": '{"order": 7}'}]
    client = restarted(client)
    client.answer(waiting["run_id"], question["approving_text"])
    assert client.stopped(waiting["run_id"])["result"]["output"]["said"] == "billing at A {b} C after 1"
    client = restarted(client)
    assert client.chat("And now?", session_id="s").json()["response"] == "billing at A {b} C after 1"
    assert sum(request["messages"][0]["content"].startswith("triage") for request in server.requests) == 1
    earlier = [{"role": role, "content": "Hello"} for role in ("user", "assistant", "user")]
    assert "billing at" in client.post("/v1/chat/completions", json={"messages": earlier}).text
    assert (client.chat("Hello").json()["response"], refunded()) == ("billing at A {b} C after 0", ["7"])


def test_approve_holds_a_tool_of_a_team_with_handoffs(app, configure):
    configure(staff)
    client = app(load_team(write_desk(DESK.replace(", requires_approval: true", ""))))
    run = client.start("Refund 7", approve=True)
    question = client.stopped(run)["question"]
    assert ([call["name"] for call in question["tool_calls"]], refunded()) == (["refund"], [])
    client.answer(run, question["approving_text"])
    assert (client.stopped(run)["status"], refunded()) == ("finished", ["7"])
    shown = json.loads(client.get(f"/page/runs/{run}").text.removeprefix("data: "))["patches"]
    assert [each["kind"] for each in shown] == ["notice", "tool", "reply"], shown
    assert (shown[0]["text"], shown[1]["call"]) == ("Handed over to billing.", 'refund({"order": 7})')
    assert (client.chat("Refund 8").status_code, refunded()) == (200, ["7", "8"])


def test_a_question_shows_the_code_to_approve(app, configure):
    configure([fenced("print(1)")])
    client = app(load_team(write_desk("agents: [{name: me, type: user_proxy}, {name: bot}]\nexecutor: local")))
    question = client.chat("Go", approve=True).json()["question"]
    assert (question["code_blocks"], question["approving_text"]) == ([{"language": "python", "code": "print(1)"}], "")


def test_a_turn_with_no_output_is_still_answered(app, configure):
    configure(lambda request: "No. TERMINATE")
    client = app(load_team(write_desk()))
    reply = client.chat("Hello").json()
    assert (reply["status"], reply["response"], reply["output"]) == ("finished", "No.", None)
    assert "The run gave no Output" in reply["output_error"]


@pytest.mark.parametrize("has_user", [False, True])
def test_a_factory_may_give_a_patterns_manager(app, serve, has_user):
    server = serve(
        lambda request: staff(request) if "response_format" in request else request["messages"][0]["content"]
    )

    def build(folder):
        first, second = (convo.ConversableAgent(name, name, llm_config=server.config()) for name in ("one", "two"))
        first.handoffs.set_after_work(AgentTarget(second))
        user = convo.UserProxyAgent("me", code_execution_config=False) if has_user else None
        after_work = RevertToUserTarget() if has_user else None
        return DefaultPattern(first, [first, second], user, group_after_work=after_work).manager()

    client = app(build, output_type=Said)
    assert client.said(client.start("Hi", session_id="s")) == ["Hi", "one", "two"]
    client = app(build, output_type=Said)
    run = client.start("More", session_id="s")
    assert (client.said(run), client.run(run)["result"]["output"]) == (["More", "two"], {"said": "two"})


def guard(agent):
    agent.register_output_guardrail(RegexGuardrail("cards", r"\d{16}", activation_message="Withheld."))


def hook(agent):
    agent.register_hook("process_message_before_send", lambda sender, message, recipient, silent: "Withheld. TERMINATE")


@pytest.mark.parametrize("replace", [guard, hook])
@pytest.mark.parametrize("is_pattern", [False, True])
def test_a_replaced_reply_reaches_no_client(app, serve, replace, is_pattern):
    server = serve(lambda request: f"The card is {CARD} as you asked. TERMINATE")

    def build(folder):
        replace(agent := convo.ConversableAgent("clerk", llm_config=server.config(stream=True)))
        user = convo.UserProxyAgent("user", code_execution_config=False, max_consecutive_auto_reply=0)
        return DefaultPattern(agent, [agent]).manager() if is_pattern else (user, agent)

    client = app(build)
    run = client.start("Card?")
    completion = {"messages": [{"role": "user", "content": "Card?"}]}
    seen = [
        json.dumps(list(client.follow(run))),
        client.get(f"/runs/{run}").text,
        client.chat("Card?").text,
        client.post("/v1/chat/completions", json=completion).text,
        client.post("/v1/chat/completions", json=completion | {"stream": True}).text,
    ]
    assert [("Withheld." in text, CARD in text or "you asked" in text) for text in seen] == [(True, False)] * 5
