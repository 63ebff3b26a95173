"""The real `convo serve`, killed and started again."""

import json
import socket
from pathlib import Path

import openai
import pytest

from cast import ROOT, command, fenced, succeeds
from convo.coding._sandbox import sandbox_problem
from model_server import tool_call
from needs import needs

TOOLS = '''
import time
from pathlib import Path
from convo.tools import Tool

def note(word: str) -> str:
    """Note a word."""
    with open("calls.txt", "a") as calls:
        print(word, file=calls)
    while word.startswith("slow") and Path("hold").exists():
        time.sleep(0.02)
    return f"noted {word}"

safe_note = Tool(note, name="safe_note", idempotent=True)
'''


def script(body):
    """For the task `TOOL a b`, calls TOOL on a and then on b, and answers with every result in the session."""
    messages = body["messages"]
    at = max(index for index, message in enumerate(messages) if message["role"] == "user")
    tool, *names = messages[at]["content"].split()
    if left := names[sum(message["role"] == "tool" for message in messages[at:]) :]:
        return tool_call(tool, word=left[0])
    return "; ".join(message["content"] for message in messages if message["role"] == "tool") + " TERMINATE"


@pytest.fixture
def team(serve):
    def write(**more):
        agents = [
            {"name": "assistant", "tools": ["tools.py:note", "tools.py:safe_note"]},
            {"name": "user", "type": "user_proxy", "runs_code": False},
        ]
        Path("team.json").write_text(json.dumps({"model": serve(script).config(), "agents": agents, **more}))
        return "--team", "team.json"

    Path("tools.py").write_text(TOOLS)
    Path("calls.txt").touch()
    Path("hold").touch()
    return write


def calls():
    return Path("calls.txt").read_text().split()


def kill_during(client, slow_calls):
    client.until(lambda: sum(name.startswith("slow") for name in calls()) == slow_calls)
    client.process.kill()
    client.process.wait()
    Path("hold").unlink()


def test_after_sigkill_runs_finish_and_sessions_are_whole(process, team):
    options = team()
    client = process(*options)
    client.chat("note first", session_id="s")
    safe, queued = client.start("safe_note a slow1", session_id="s"), client.start("note last", session_id="s")
    retried, skipped = client.start("note b slow2"), client.start("note c slow3")
    seen = []
    for event in client.follow(safe):
        seen.append(event)
        if event["type"] == "step_finished":
            break
    kill_during(client, 3)

    client = process(*options)
    assert client.stopped(queued)["result"]["response"] == "noted first; noted a; noted slow1; noted last"
    events = seen + list(client.follow(safe, seen[-1]["id"]))
    assert events == list(client.follow(safe))
    assert client.said(safe)[:-1] == ["safe_note a slow1", "", "noted a", "", "noted slow1"]
    assert [event["total_tokens"] for event in events if event["type"] == "usage"] == [110, 220, 330]

    doubt = client.stopped(retried)
    assert (doubt["status"], client.stopped(skipped)["status"]) == ("in_doubt", "in_doubt")
    assert "slow2" in doubt["question"]["about"]
    assert client.answer(retried, "maybe").status_code == 422
    client.answer(retried, "retry")
    client.answer(skipped, "skip")
    assert client.stopped(retried)["result"]["response"] == "noted b; noted slow2"
    assert "not run again" in client.stopped(skipped)["result"]["response"]
    assert sorted(calls()) == ["a", "b", "c", "first", "last", "slow1", "slow1", "slow2", "slow2", "slow3"]


def test_a_standing_policy_and_a_generated_token(process, team):
    options = team(in_doubt="retry")
    first = process(*options, CONVO_API_TOKENS="")
    run = first.start("note slow")
    kill_during(first, 1)
    client = process(*options, CONVO_API_TOKENS="")
    assert client.stopped(run)["result"]["response"] == "noted slow"
    assert client.get("/runs", headers={"Authorization": f"Bearer {first.token}"}).status_code == 401
    assert "Another service" in command("serve", *options, "--port", 0).stderr
    client.process.terminate()
    assert client.process.wait() == 0
    assert "Traceback" not in client.log()


def test_the_shipped_team_runs_isolated_code_with_no_network(process, serve):
    needs("the sandbox", sandbox_problem())
    connects = succeeds(f"socket.create_connection(('127.0.0.1', {serve([]).port})).close()")
    code = connects + "\n" + succeeds("os.listdir('../start-up')")  # the folder beside its own

    def model(body):
        last = body["messages"][-1]["content"]
        return fenced(code + "\nopen('out.txt', 'w').write('made')") if last == "Go." else f"{last} TERMINATE"

    config = json.dumps([serve(model).config()])
    client = process("--team", ROOT / "configs/assistant.yaml", OAI_CONFIG_LIST=config, AUTOGEN_USE_DOCKER="")
    assert client.url.startswith("http://127.0.0.1:")
    reply = client.chat("Go.").json()
    assert reply["response"].split()[-2:] == ["False", "False"]
    assert client.get(f"/runs/{reply['run_id']}/files/out.txt").text == "made"


def test_unisolated_code_needs_the_flag(process, serve):
    config = json.dumps([serve([fenced("print(6 * 7)"), "Done. TERMINATE"]).config()])
    refused = command("serve", "--port", 0, OAI_CONFIG_LIST=config)
    assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
    assert "--allow-unisolated" in refused.stderr
    client = process("--allow-unisolated", OAI_CONFIG_LIST=config)
    assert "42" in client.said(client.start())[2]


def test_a_port_in_use_is_one_line(team):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = command("serve", *team(), "--port", taken.getsockname()[1])
    assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
    assert "--port" in refused.stderr


def test_the_openai_client_is_told_when_the_budget_cut_the_answer_short(process, serve):
    model = serve(lambda _: "Still thinking.").config()
    agents = [{"name": "assistant"}, {"name": "user", "type": "user_proxy", "runs_code": False}]
    Path("team.json").write_text(json.dumps({"model": model, "agents": agents, "budget": {"calls": 1}}))
    client = process("--team", "team.json")
    create = openai.OpenAI(base_url=f"{client.url}/v1", api_key=client.token).chat.completions.create
    request = {"model": "x", "messages": [{"role": "user", "content": "Go."}]}
    *_, last = create(**request, stream=True)
    assert (create(**request).choices[0].finish_reason, last.choices[0].finish_reason) == ("length", "length")
