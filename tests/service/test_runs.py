"""Chats, runs, sessions and questions, through an app on loopback."""

import threading
from pathlib import Path

import openai
import psutil
import pytest

import convo
from cast import KEY, assistant, fenced, proxy, texts
from convo.testing import tool_call
from convo.tools import Tool
from model_server import Fault


def pair(script, **options):
    def build(folder):
        config = {"work_dir": folder, "use_docker": False}
        return convo.UserProxyAgent("user", code_execution_config=config, **options), assistant(script)

    return build


def recall(request):
    return "|".join(m["content"] for m in request["messages"] if m["role"] == "user") + " TERMINATE"


def writes(code):
    def script(request):
        last = request["messages"][-1]["content"]
        return fenced(code) if last == "Go." else f"Heard {last.split()[-1]} TERMINATE"

    return script


def hosted(model):
    return lambda folder: (proxy(), convo.AssistantAgent("assistant", llm_config=model.config(max_retries=0)))


def with_tool(tool):
    def script(request):
        last = request["messages"][-1]
        return tool_call(tool.name) if last["content"] == "Go." else f"{last['content']} TERMINATE"

    def build(folder):
        user, helper = convo.UserProxyAgent("user", code_execution_config=False), assistant(script)
        user.register_for_execution()(helper.register_for_llm()(tool))
        return user, helper

    return build


def test_a_session_remembers_and_others_do_not(app):
    client = app(pair(recall))
    first = client.chat("one").json()
    second = client.chat("two", session_id=first["session_id"]).json()
    assert (first["response"], second["response"], second["summary"].strip()) == ("one", "one|two", "one|two")
    assert second["cost"]["usage_including_cached_inference"]["total_cost"] > 0
    assert client.chat("three").json()["response"] == "three"
    assert client.as_other().chat("four", session_id=first["session_id"]).json()["response"] == "four"


def test_turns_of_a_session_go_in_order(app):
    client = app(pair(recall))
    runs = [client.start(str(number), session_id="s") for number in range(6)]
    assert client.stopped(runs[-1])["result"]["response"] == "0|1|2|3|4|5"


def group(*names):
    def build(folder):
        user, members = proxy(), [assistant(recall, name) for name in names]
        chat = convo.GroupChat([user, *members], speaker_selection_method="round_robin")
        return user, convo.GroupChatManager(chat, llm_config=False)

    return build


def test_memory_survives_restarts_and_changes_of_team(app):
    app(group("a", "b")).chat("one", session_id="s")
    assert app(group("a", "b")).chat("two", session_id="s").json()["response"] == "one|two"
    assert app(group("c", "a")).chat("three", session_id="s").json()["response"] == "one|two|three"
    assert app(pair(recall)).chat("four", session_id="s").json()["response"] == "one|two|three|four"


def test_an_idempotency_key_gives_one_run(app):
    client = app(pair(recall))

    def post(who, message):
        return who.post("/runs", json={"message": message}, headers={"Idempotency-Key": "k"})

    first = post(client, "a").json()["id"]
    assert post(client, "a").json()["id"] == first
    assert post(client, "b").status_code == 409
    assert post(client.as_other(), "a").json()["id"] != first
    assert [run["id"] for run in client.get("/runs").json()["runs"]] == [first]


def test_runs_are_listed_in_pages_and_by_session(app):
    client = app(pair(recall))
    for number in range(3):
        client.chat(str(number), session_id=f"s{number % 2}")
    page = client.get("/runs?limit=2").json()
    rest = client.get(f"/runs?limit=2&before={page['next']}").json()
    assert ([run["task"] for run in page["runs"] + rest["runs"]], rest["next"]) == (["2", "1", "0"], None)
    assert [run["task"] for run in client.get("/runs?session_id=s0").json()["runs"]] == ["2", "0"]


def test_events_stream_tokens_and_resume_anywhere(app, serve):
    client = app(hosted(serve(["It is 4. TERMINATE"])))
    run = client.start("2+2?")
    events = list(client.follow(run))
    assert [event["id"] for event in events] == list(range(1, len(events) + 1))
    assert all(event["event"] == event["type"] for event in events)
    deltas = [event for event in events if event["type"] == "delta"]
    assert ("".join(each["text"] for each in deltas), deltas[0]["speaker"]) == ("It is 4. TERMINATE", "assistant")
    assert client.said(run) == ["2+2?", "It is 4. TERMINATE"]
    assert (events[-1]["status"], client.run(run)["usage"]["total_tokens"]) == ("finished", 110)
    for seen in range(len(events) + 2):
        assert list(client.follow(run, seen)) == events[seen:]


@pytest.mark.parametrize(
    ("mode", "approve", "waits"),
    [(None, False, False), (None, True, True), ("ALWAYS", False, True), ("TERMINATE", False, False)],
)
def test_who_waits_and_never_at_the_end(app, mode, approve, waits):
    client = app(pair(writes("print(42)"), human_input_mode=mode))
    run = client.start(approve=approve)
    if waits:
        question = client.stopped(run)["question"]
        assert "print(42)" in question["prompt"]
        assert client.answer(run, "", step=question["step"] + 1).status_code == 409
        assert client.answer(run, "", step=question["step"]).status_code == 200
    assert client.stopped(run)["result"]["response"] == "Heard 42"
    assert client.answer(run, "").status_code == 409


def test_chat_does_not_hang_on_a_question_and_refused_code_does_not_run(app):
    client = app(pair(writes("open('made', 'w')")))
    reply = client.chat("Go.", session_id="s", approve=True)
    run = reply.json()["run_id"]
    assert (reply.status_code, reply.json()["status"]) == (202, "waiting")
    assert f"/runs/{run}/input" in reply.json()["response"]
    blocked = client.chat("And?", session_id="s")
    assert (blocked.status_code, blocked.json()["error"]["run_id"]) == (409, run)
    behind = client.start("Later", session_id="s")
    client.answer(run, "no")
    assert client.stopped(behind)["result"]["response"] == "Heard Later"
    assert client.run(run)["result"]["response"] == "Heard no"
    assert client.get(f"/runs/{run}/files").json()["files"] == []


def test_a_tool_that_needs_approval_waits_across_a_restart(app):
    build = with_tool(Tool(lambda: "paid", name="pay", description="Pay.", requires_approval=True))
    run = app(build).chat("Go.").json()["run_id"]
    client = app(build)
    client.answer(run, "yes")
    assert client.stopped(run)["result"]["response"] == "paid"


def test_a_session_goes_on_after_its_tool_call_was_turned_down(app, serve):
    model = serve([{"content": None, "tool_calls": [{"id": "c", **tool_call("f")["tool_calls"][0]}]}, "Ok TERMINATE"])
    agents = lambda _: (proxy(human_input_mode=None), convo.AssistantAgent("a", llm_config=model.config()))  # noqa: E731
    client = app(agents)
    run = client.chat("Go.", session_id="s", approve=True).json()["run_id"]
    client.answer(run, "exit")
    assert client.stopped(run)["result"]["stop_reason"] == "human_exit"
    assert client.chat("Other.", session_id="s").json()["response"] == "Ok"


def test_cancel_stops_running_code_and_frees_the_session(app):
    client = app(
        pair(writes("import os, time\nprint(os.getpid(), file=open('pid', 'w'), flush=True)\ntime.sleep(200)"))
    )
    run, queued, last = (client.start(task, session_id="s") for task in ("Go.", "Never", "Next"))
    pid = int(client.until(lambda: (got := client.get(f"/runs/{run}/files/pid")).is_success and got.text))
    assert client.post(f"/runs/{queued}/cancel").json()["status"] == "cancelled"
    client.post(f"/runs/{run}/cancel")
    assert client.stopped(run)["status"] == "cancelled"
    assert not psutil.pid_exists(pid)
    assert client.stopped(last)["result"]["response"] == "Heard Next"
    assert client.post(f"/runs/{last}/cancel").json()["status"] == "finished"


def test_cancelling_a_waiting_run_lets_the_next_turn_go(app):
    client = app(pair(writes("print(1)")))
    run, behind = client.start(session_id="s", approve=True), client.start("Next", session_id="s")
    client.stopped(run)
    cancelled = client.post(f"/runs/{run}/cancel").json()
    assert (cancelled["status"], cancelled["question"]) == ("cancelled", None)
    assert client.stopped(behind)["status"] == "finished"


def test_too_many_runs_are_refused_for_that_token_only(app):
    release = threading.Event()
    client = app(with_tool(Tool(lambda: release.wait(60), name="hold", description="Hold.")), max_runs=2)
    runs = [client.start(), client.start()]
    refused = client.post("/runs", json={"message": "Go."})
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert client.as_other().chat("Hi").status_code == 200
    release.set()
    assert [client.stopped(run)["status"] for run in runs] == ["finished"] * 2
    assert client.chat("Hi").status_code == 200


def test_a_changed_team_fails_an_unfinished_run_clearly(app):
    run = app(pair(writes("print(1)"))).chat("Go.", approve=True).json()["run_id"]
    client = app(lambda folder: (proxy(), assistant(recall, system_message="Different.")))
    client.answer(run, "")
    assert "team was changed" in client.stopped(run)["error"]


def test_failures_show_no_key_and_no_traceback(app, monkeypatch, caplog):
    monkeypatch.setenv("SOME_API_KEY", KEY)

    def build(folder):
        helper = assistant(lambda request: f"The key is {KEY} TERMINATE")
        helper.register_reply(convo.Agent, lambda _, messages, *rest: {}[KEY] if texts(messages) == ["Fail"] else None)
        return proxy(), helper

    client = app(build)
    failed, leaky = client.chat("Fail"), client.chat("Tell")
    assert (failed.status_code, leaky.status_code) == (500, 200)
    assert "KeyError" in failed.text
    assert "Traceback" not in failed.text
    assert "Traceback" in caplog.text
    assert KEY not in failed.text + leaky.text + caplog.text + str(client.said(leaky.json()["run_id"]))
    stored = b"".join(
        path.read_bytes() for path in Path(".convo").rglob("*") if path.is_file() and "shm" not in path.name
    )
    assert KEY.encode() not in stored
    assert client.token.encode() not in stored


def test_a_factory_that_shares_agents_is_refused(app):
    shared = proxy(), assistant(recall)
    assert "Make new agents" in app(lambda folder: shared).chat("Hi").json()["error"]["message"]


def test_an_async_factory(app):
    async def build(folder):
        return proxy(), assistant(recall)

    assert app(build).chat("Hi").json()["response"] == "Hi"


def sdk(client):
    return openai.OpenAI(base_url=f"{client.url}/v1", api_key=client.token)


def test_the_openai_client(app):
    api = sdk(app(pair(recall)))
    messages = [
        {"role": "system", "content": "brief"},
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": fenced("print('not to be run')")},
        {"role": "user", "content": [{"type": "text", "text": "two"}]},
    ]
    [model] = api.models.list()
    whole = api.chat.completions.create(model=model.id, messages=messages, temperature=0)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("brief|one|two", "stop")
    with api.chat.completions.stream(model="x", messages=messages, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == "brief|one|two"
    assert streamed.usage.total_tokens == whole.usage.total_tokens > 0
    with pytest.raises(openai.UnprocessableEntityError, match="last message"):
        api.chat.completions.create(model="x", messages=messages[:3])
    with pytest.raises(openai.AuthenticationError):
        api.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("trouble", ["waits", "fails"])
def test_the_openai_client_hears_of_trouble_and_does_not_retry(app, serve, stream, trouble):
    waits = trouble == "waits"
    client = app(pair(writes("1"), human_input_mode="ALWAYS") if waits else hosted(serve(lambda body: Fault(400))))
    with pytest.raises(openai.APIError, match="/input" if waits else "400"):
        list(
            sdk(client).chat.completions.create(model="x", messages=[{"role": "user", "content": "Go."}], stream=stream)
        )
    assert len(client.get("/runs").json()["runs"]) == 1
