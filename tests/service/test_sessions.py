"""Sessions as wholes, and what goes with a message. `cluster/test_routes.py` runs these on a cluster too."""

import base64
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from click.testing import CliRunner

import convo
from cast import assistant, fenced, proxy
from convo.agents._guardrails import LLMGuardrail
from convo.cli._main import commands
from convo.coding import JupyterCodeExecutor
from convo.groupchat._targets import TerminateTarget
from convo.service import _sessions
from model_server import ModelServer

PNG = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(30)).decode()
PRINT_AND_WAIT = """import os, time
print('early', flush=True)
while not os.path.exists('go'):
    time.sleep(0.02)
open('a.txt', 'w')"""
LOST = "variables and imports of earlier blocks are gone"


def echo(requests=None):
    def script(request):
        if requests is not None:
            requests.append(request["messages"])
        return f"Heard {len(request['messages'])} of them. TERMINATE"

    return lambda folder: (proxy(), assistant(script))


def coder(make_executor=lambda folder: JupyterCodeExecutor(work_dir=folder)):
    """Runs each task as code, and answers with the output."""

    def script(request):
        last = request["messages"][-1]["content"]
        if last == "Hello.":
            return "Hello. TERMINATE"
        return f"{last.partition('Code output: ')[2]} TERMINATE" if last.startswith("exitcode") else fenced(last)

    def build(folder):
        return convo.UserProxyAgent("user", code_execution_config={"executor": make_executor(folder)}), assistant(
            script
        )

    return build


def ask(client, message, session="s", **fields):
    return client.chat(message, session_id=session, **fields).raise_for_status().json()["response"]


def listed(client, **query):
    return [session["id"] for session in client.get("/sessions", params=query).json()["sessions"]]


def runs(*arguments):
    return CliRunner().invoke(commands, ["runs", *arguments], catch_exceptions=False)


def work_files():
    return sorted(path.name for path in Path(".convo/service/work").rglob("*") if path.is_file())


def has_gone(pid):
    return not psutil.pid_exists(int(pid))


def test_sessions_are_listed_searched_and_paged_for_their_token(app):
    client = app(echo())
    for session, message in [("a", "Plums"), ("b", "Pears"), ("c", "Figs"), ("a", "And Äpfel")]:
        ask(client, message, session)
    first = client.get("/sessions", params={"limit": 2}).json()
    assert [(each["id"], each["title"], each["runs"]) for each in first["sessions"]] == [
        ("a", "Plums", 2),
        ("c", "Figs", 1),
    ]
    runs = client.get("/runs", params={"session_id": "a"}).json()["runs"]
    assert first["sessions"][0]["usage"]["cost"] == sum(run["usage"]["cost"] for run in runs) > 0
    assert listed(client, before=first["next"]) == ["b"]
    assert listed(client, search="äPFEL plums") == listed(client, search="heard 4") == ["a"]
    assert listed(client, search="%") == []
    with client.as_other() as other:
        assert listed(other) == [] and other.delete("/sessions/a").status_code == 404
        assert other.get("/sessions", params={"before": first["next"]}).status_code == 404


def test_deleting_erases_a_session_and_no_other(app):
    client = app(coder())
    ask(client, "Hello.", "other")
    client.put("/sessions/s/files/private.txt", content=b"1")
    keyed = {"json": {"message": "import os; print(os.getpid())  # rhubarb", "session_id": "s"}}
    keyed["headers"] = {"Idempotency-Key": "k"}
    finished = client.post("/chat", **keyed).json()
    waiting = client.stopped(client.start("print('rhubarb')", session_id="s", approve=True))["id"]
    queued = client.start("print('rhubarb')", session_id="s")

    assert client.delete("/sessions/s").status_code == 204
    assert {client.get(f"/runs/{run}").status_code for run in (finished["run_id"], waiting, queued)} == {404}
    assert listed(client) == ["other"] and not work_files()
    assert not [path for path in Path(".convo").rglob("*") if path.is_file() and b"rhubarb" in path.read_bytes()]
    client.until(lambda: has_gone(finished["response"]))
    assert client.delete("/sessions/s").status_code == 404
    assert client.post("/runs", **keyed).json()["id"] != finished["run_id"]


def test_old_sessions_expire_only_if_that_is_asked_for(app):
    client = app(coder())
    ask(client, "Hello.", "old")
    client.put("/sessions/only-a-file/files/a.txt", content=b"1")
    client.stopped(client.start("print(1)", session_id="waits", approve=True))
    (stranger := Path(".convo/service/work/not-a-session")).mkdir()
    os.utime(stranger, (0, 0))
    assert listed(app(coder(), keep_days=1)) == ["waits", "old"]
    client = app(coder(), keep_days=1e-9)
    client.until(lambda: listed(client) == ["waits"] and not work_files())
    assert stranger.exists()


def test_a_message_sent_during_a_delete_does_not_outlast_its_folder(app):
    stopping, go_on = threading.Event(), threading.Event()

    class SlowToStop(JupyterCodeExecutor):
        def stop(self):
            if self._kernel:
                stopping.set()
                go_on.wait(90)
            super().stop()

    client = app(coder(lambda folder: SlowToStop(work_dir=folder)))
    ask(client, "print(1)")
    with ThreadPoolExecutor() as pool:
        deleting = pool.submit(client.delete, "/sessions/s")
        assert stopping.wait(90)
        ask(client, "Hello.")
        go_on.set()
    assert deleting.result().status_code == 204 and listed(client) == []


def test_deleting_twice_at_once_is_no_fault(app):
    client = app(echo())
    client.put("/sessions/s/files/a.txt", content=b"1")
    folder = next(Path(".convo/service/work").rglob("a.txt")).parent
    for number in range(2000):
        (folder / str(number)).touch()
    with ThreadPoolExecutor() as pool:
        assert {each.status_code for each in pool.map(client.delete, ["/sessions/s"] * 4)} <= {204, 404}
    assert not folder.exists()


def test_expiry_goes_on_after_a_failure_and_spares_a_session_that_has_just_had_an_upload(app, monkeypatch):
    app(echo()).put("/sessions/new/files/new.txt", content=b"1")
    stuck, revived, old = folders = [Path(".convo/service/work", digit * 32).resolve() for digit in "012"]
    for folder in folders:
        folder.mkdir()
        os.utime(folder, (0, 0))

    def remove(folder, really=_sessions._remove_folder):
        if folder == stuck:
            (revived / "late.txt").touch()
            raise PermissionError
        really(folder)

    monkeypatch.setattr(_sessions, "_remove_folder", remove)
    app(echo(), keep_days=1).until(lambda: not old.exists())
    assert work_files() == ["late.txt", "new.txt"]


def test_an_upload_is_described_to_the_model_and_belongs_to_its_token(app, monkeypatch):
    monkeypatch.setattr(convo.limits, "request_bytes", 1000)  # which is not the limit on an upload
    client = app(echo(requests := []))
    table = b"Region;Amount\n" + b"North;1.250,50\n" * 200
    assert client.put("/sessions/s/files/in/sales.csv", content=iter([table])).json() == {
        "path": "in/sales.csv",
        "size": len(table),
    }
    assert client.put("/sessions/s/files/in/sales.csv", content=b"other").json()["path"] == "in/sales-2.csv"
    run = client.chat("Sum it.", session_id="s", files=["in/sales.csv"]).json()["run_id"]
    assert all(word in requests[0][-1]["content"] for word in ("Sum it.", "in/sales.csv", "Amount"))
    assert (client.run(run)["task"], client.run(run)["files"]) == ("Sum it.", ["in/sales.csv"])
    assert client.get(f"/runs/{run}/files/in/sales.csv").content == table
    with client.as_other() as other:
        refused = other.chat("Sum it.", session_id="s", files=["in/sales.csv"])
        assert refused.status_code == 422 and "has no file" in refused.text


@pytest.mark.parametrize(("send_images", "in_group"), [(True, False), (True, True), (False, False)])
def test_an_uploaded_picture_is_shown_to_a_model_that_takes_images(app, send_images, in_group):
    def script(body):
        return fenced("open('cat.png', 'w')") if "Spoil it." in str(body["messages"][-1]) else "A cat. TERMINATE"

    def build(folder):
        user = convo.UserProxyAgent("user", code_execution_config={"work_dir": folder, "use_docker": False})
        helper = convo.AssistantAgent("helper", llm_config={"config_list": [model.config(send_images=send_images)]})
        group = convo.GroupChat([user, helper], speaker_selection_method="round_robin")
        return user, convo.GroupChatManager(group, llm_config=False) if in_group else helper

    with ModelServer(script) as model:
        client = app(build)
        client.put("/sessions/s/files/cat.png", content=base64.b64decode(PNG.partition(",")[2]))
        ask(client, "What is it?", files=["cat.png"])
        ask(client, "What colour?")
        assert [PNG in str(request) for request in model.requests] == [send_images] * 2
        run = client.stopped(client.start("Spoil it.", session_id="s", files=["cat.png"], approve=True))["id"]
        client.answer(run, "")
        assert client.stopped(run)["status"] == "finished"


def test_unusual_spaces_and_unseen_marks_in_an_uploads_name_become_plain(app):
    client = app(echo())
    names = {"At 9.41\u202fAM.txt": "At 9.41 AM.txt", "売上\u3000表.txt": "売上 表.txt", "a\u200cb.txt": "ab.txt"}
    saved = [client.put(f"/sessions/s/files/{name}", content=b"1").json().get("path") for name in names]
    assert saved == list(names.values()) and ask(client, "Read them.", files=saved)
    assert client.put("/sessions/s/files/\u200b../x", content=b"1").status_code == 422


def test_a_bad_upload_leaves_nothing(app, tmp_path, monkeypatch):
    folders = []
    client = app(lambda folder: folders.append(folder) or echo()(folder))
    ask(client, "Hello.")
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("kept")
    (folders[-1] / "link").symlink_to(outside)
    (folders[-1] / "kept").symlink_to(outside / "kept")
    for path in ("..%2Fx", "%2Fx", "link/x", ".env", "OAI_CONFIG_LIST", "a%00b", "a//b", "", "x" * 300):
        refused = client.put(f"/sessions/s/files/{path}", content=b"1")
        assert refused.status_code == 422 and str(tmp_path) not in refused.text, path
    assert client.put("/sessions/s/files/kept", content=b"1").json()["path"] == "kept-2"
    assert [path.read_text() for path in outside.iterdir()] == ["kept"]

    before = work_files()
    with socket.create_connection(("127.0.0.1", urlsplit(client.url).port)) as dropped:
        head = f"PUT /sessions/s/files/half HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {client.token}\r\n"
        dropped.sendall(f"{head}Content-Length: 99\r\n\r\nhalf".encode())
        client.until(lambda: work_files() != before)
    client.until(lambda: work_files() == before)
    monkeypatch.setattr(convo.limits, "attachment_bytes", 10)
    for content in (b"x" * 11, iter([b"x" * 6] * 2)):
        refused = client.put("/sessions/s/files/large", content=content)
        assert refused.status_code == 413 and "CONVO_LIMIT_ATTACHMENT_BYTES" in refused.text
    assert work_files() == before


def test_completions_take_images_but_no_files_of_the_servers(app):
    client = app(echo(requests := []))

    def complete(url):
        image = {"type": "image_url", "image_url": {"url": url}}
        earlier = [{"role": "user", "content": [image]}, {"role": "assistant", "content": "A cat."}]
        last = {"role": "user", "content": [{"type": "text", "text": "And this?"}, image]}
        return client.post("/v1/chat/completions", json={"messages": [*earlier, last]})

    assert complete(PNG).json()["choices"][0]["message"]["content"] == "Heard 4 of them."
    assert [requests[0][at]["content"][-1]["image_url"]["url"] for at in (1, 3)] == [PNG, PNG]
    assert requests[0][3]["content"][0]["text"] == "And this?"
    assert {complete(url).status_code for url in ("photo.png", "file:///photo.png")} == {422}


def test_a_kernel_lasts_until_another_needs_its_place(app):
    client = app(coder(), max_kernels=1)
    pid = ask(client, "import os; x = 41; print(os.getpid())")
    run = client.stopped(client.start("print(x + 1)", session_id="s", approve=True))["id"]
    client.answer(run, "")
    assert client.stopped(run)["result"]["response"] == "42"
    assert ask(client, "print('x' in dir())", "other") == "False"
    client.until(lambda: has_gone(pid))
    told = ask(client, "import os; print(os.getpid())")
    assert LOST in told and LOST not in ask(client, "print(1)")
    app(echo())
    assert has_gone(told.split()[-1])


def test_an_idle_kernel_is_stopped(app):
    client = app(coder(), kernel_idle_seconds=0.1)
    pid = ask(client, "import os; print(os.getpid())")
    client.until(lambda: has_gone(pid))


def test_an_executor_that_every_team_shares_keeps_nothing(app):
    shared = JupyterCodeExecutor()
    client = app(coder(lambda folder: shared))
    ask(client, "x = 1")
    assert ask(client, "print('x' in dir())", "other") == "False"


def test_reasoning_and_live_output_are_passed_on(app):
    def build(folder):
        user = proxy(code_execution_config={"work_dir": folder, "use_docker": False})
        return user, assistant([{"content": fenced(PRINT_AND_WAIT), "reasoning_content": "Let me see."}, "TERMINATE"])

    client, seen = app(build), []
    run = client.start(session_id="s")
    for event in client.follow(run):
        seen.append(event)
        if event["type"] == "output":
            client.put("/sessions/s/files/go", content=b"")

    def joined(kind):
        return "".join(event["text"] for event in seen if event["type"] == kind).strip()

    assert (joined("reasoning"), joined("output")) == ("Let me see.", "early")
    assert "a.txt" in next(event for event in seen if event["type"] == "step_finished")["files"]
    steps = client.get(f"/runs/{run}/steps").json()["steps"]
    assert [step["kind"] for step in steps] == ["model", "code", "model"] and steps[1]["seconds"] > 0
    assert steps[0]["usage"]["cost"] + steps[2]["usage"]["cost"] == client.run(run)["usage"]["cost"]
    prompt = client.get(f"/runs/{run}/steps/3").json()["prompt"]
    assert [each["role"] for each in prompt] == ["system", "user", "assistant", "user"]
    assert {client.get(f"/runs/{run}/steps/{step}").status_code for step in (-1, 0, 4)} == {404}
    with client.as_other() as other:
        paths = (f"/runs/{run}/steps", f"/runs/{run}/steps/1", f"/page/runs/{run}")
        assert {other.get(path).status_code for path in paths} == {404}


@pytest.mark.parametrize("how", ["guardrail", "hook", "nested chat", "hook on output"])
def test_replaced_text_reaches_no_client(app, how):
    def censor(sender, message, recipient, silent):
        return "Withheld. TERMINATE" if "swordfish" in str(message) else message

    def build(folder):
        user = proxy(code_execution_config={"work_dir": folder, "use_docker": False})
        draft = {"content": "It is swordfish. TERMINATE", "reasoning_content": "Say swordfish."}
        helper = assistant([fenced("print('sword' + 'fish')"), "TERMINATE"] if how == "hook on output" else [draft])
        if how == "guardrail":
            judge = assistant(['{"activated": true, "justification": "It says swordfish."}']).model.llm_config
            guardrail = LLMGuardrail("secrets", "It gives a password.", TerminateTarget(), llm_config=judge)
            helper.register_output_guardrail(guardrail)
        else:
            (user if how == "hook on output" else helper).register_hook("process_message_before_send", censor)
        if how == "nested chat":
            helper.register_nested_chats([{"recipient": assistant([draft], "inner"), "max_turns": 1}], trigger=user)
        return user, helper

    client = app(build)
    run = client.stopped(client.start())
    assert run["status"] == "finished"
    steps = [
        f"/runs/{run['id']}/steps/{each['step']}" for each in client.get(f"/runs/{run['id']}/steps").json()["steps"]
    ]
    assert any(client.get(path).json()["withheld"] for path in steps)
    for path in (*steps, f"/runs/{run['id']}", f"/runs/{run['id']}/events", f"/page/runs/{run['id']}", "/sessions"):
        assert "swordfish" not in client.get(path).raise_for_status().text, path


def test_convo_runs_sees_served_runs_and_prunes_only_those_that_have_ended(app):
    client = app(coder())
    cancelled, waiting = (client.stopped(client.start("print(1)", approve=True))["id"] for _ in range(2))
    client.post(f"/runs/{cancelled}/cancel")
    assert all(run in runs("list").output for run in (cancelled, waiting))
    assert "print(1)" in runs("show", waiting).output
    for refused, advice in ((runs("answer", waiting, ""), "/input"), (runs("delete", waiting), "/cancel")):
        assert refused.exit_code != 0 and advice in refused.output
    assert runs("prune", "--keep-days", "1").stdout == ""
    for options in (["--dry-run"], []):  # a worker may hold the run for a moment after it is cancelled
        prune = partial(runs, "prune", "--keep-days", "0", *options)
        assert client.until(lambda prune=prune: prune().stdout) == f"{cancelled}\n"
    assert cancelled not in runs("list").output and waiting in runs("list").output
    assert client.said(cancelled) and client.get(f"/runs/{cancelled}/steps").json() == {"steps": []}


def test_pruning_keeps_a_programs_unfinished_runs():
    with convo.durable("done"):
        convo.step(int, "1")
    with pytest.raises(KeyboardInterrupt), convo.durable("cut-short"):
        raise KeyboardInterrupt
    Path(".convo/runs/damaged").mkdir()
    Path(".convo/runs/damaged/journal.jsonl").write_text("not a journal\n")
    time.sleep(0.01)  # a journal's times are rounded
    assert runs("prune", "--keep-days", "0").stdout == "done\n"
    assert sorted(path.name for path in Path(".convo/runs").iterdir()) == ["cut-short", "damaged"]
