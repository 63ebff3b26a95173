"""examples/support_desk.py, served by uvicorn in a process of its own."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from cast import ROOT
from model_server import Fault, tool_call

pytestmark = pytest.mark.slow

CARD = "4111 1111 1111 1111"
OUTCOME = {"topic": "order", "resolved": True}


def staff(request):
    brief, last = request["messages"][0]["content"], request["messages"][-1]
    if "response_format" in request:
        return json.dumps(OUTCOME)
    if brief.startswith("Greet"):
        return tool_call(request["tools"][0]["function"]["name"])
    match last["role"], last["content"].split():
        case "tool", _:
            return f"It says: {last['content']}"
        case _, ["Find" | "Cancel" as verb, order]:
            return tool_call("look_up" if verb == "Find" else "cancel_order", order=int(order))
        case _, ["Card?"]:
            return f"It is {CARD}."
        case _, ["Fail"]:
            return Fault(400)
    return brief


@pytest.fixture
def desk(configure):
    """`desk()` kills any earlier process, and starts another."""
    model = configure(staff)
    with contextlib.ExitStack() as running:

        def start():
            running.close()
            with socket.create_server(("127.0.0.1", 0)) as listener:
                words = ["-m", "uvicorn", "support_desk:app", "--app-dir", ROOT / "examples", "--fd", listener.fileno()]
                child = subprocess.Popen([sys.executable, *map(str, words)], pass_fds=[listener.fileno()])
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            running.callback(child.wait)
            running.callback(child.kill)
            return running.enter_context(httpx2.Client(base_url=url, timeout=90))

        start.requests = model.requests
        yield start


def turn(client, chat, text, **decision):
    events = []
    with client.stream("POST", f"/chats/{chat}", json={"text": text}) as response:
        for line in filter(None, response.iter_lines()):
            events.append(event := json.loads(line.removeprefix("data: ")))
            if event["type"] == "input_request":
                assert event["content"]["tool_calls"][0]["name"] == "cancel_order"
                assert turn(client, chat, "Hello?")[0]["type"] == "error"
                answers = [client.post(f"/approvals/{event['content']['uuid']}", json=decision) for _ in range(2)]
                assert [each.status_code for each in answers] == [204, 404]
    return events


def reply(*arguments, **decision):
    return turn(*arguments, **decision)[-1]["content"]["reply"]


def is_cancelled(order):
    return Path(f"desk-data/cancelled-{order}").exists()


def test_a_chat_keeps_its_agent_and_its_context_across_a_restart(desk):
    assert turn(desk(), "a", "Find 17")[-1]["content"] == {"reply": "It says: paid", "outcome": OUTCOME}
    client = desk()
    assert turn(client, "a", "Fail")[-1]["type"] == "error"
    assert reply(client, "a", "Which?").endswith("The current one: 17.")
    assert sum(request["messages"][0]["content"].startswith("Greet") for request in desk.requests) == 1
    assert [list(tool["function"]["parameters"]["properties"]) for tool in desk.requests[1]["tools"]] == [["order"]] * 2
    assert reply(client, "b", "Which?").endswith("none yet.")
    assert client.post("/chats/a.b", json={"text": "Hi"}).status_code == 422


def test_the_guardrail_the_hook_and_approvals_in_the_stream(desk):
    client = desk()
    shown = json.dumps(turn(client, "a", "Card?"))
    assert ("cannot show card numbers" in shown, CARD in shown) == (True, False)
    assert "not yet shipped" in reply(client, "a", "Cancel 18")
    assert "Keep it." in reply(client, "a", "Cancel 17", approve=False, reason="Keep it.")
    assert not is_cancelled(17)
    assert reply(client, "a", "Cancel 17", approve=True) == "It says: cancelled"
    assert (is_cancelled(17), is_cancelled(18)) == (True, False)


def test_a_ticket_is_approved_in_another_process_and_goes_on_as_a_chat(desk):
    opened = desk().post("/tickets", json={"text": "Cancel 17"}).json()
    ticket, [question] = opened["ticket"], opened["questions"]
    assert (question["is_approval"], is_cancelled(17), len(desk.requests)) == (True, False, 2)
    client, path = desk(), f"/tickets/{ticket}/steps/{question['step']}"
    done = client.post(path, json={"approve": True}).json()
    assert done == {"ticket": ticket, "reply": "It says: cancelled", "outcome": OUTCOME}
    assert (is_cancelled(17), len(desk.requests)) == (True, 4)
    assert client.post(path, json={"approve": True}).status_code == 404
    assert reply(client, ticket, "Find 17") == "It says: cancelled"
    assert "Cancel 17" in json.dumps(desk.requests[-1])


def test_the_mounted_service_has_the_same_desk(desk):
    client, body = desk(), {"message": "Find 18"}
    assert client.post("/team/chat", json=body).status_code == 401
    token = os.environ["CONVO_API_TOKENS"].partition(",")[0]
    answer = client.post("/team/chat", json=body, headers={"Authorization": f"Bearer {token}"}).json()
    assert (answer["response"], answer["output"]) == ("It says: shipped", OUTCOME)
