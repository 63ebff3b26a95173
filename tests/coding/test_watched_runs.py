"""What a chat learns of a run while and after it happens, and what the run leaves behind, on every executor."""

import filelock
import pytest

import convo
from blocks import run, wait_for
from convo.agents._code_runner import run_code_as_a_team
from convo.coding import LocalCommandLineCodeExecutor
from convo.events import CodeOutputDelta, CodeRunFinished, CodeRunStarted
from convo.observability import log_json
from convo.runtime._events import watching


def proxy_for(executor):
    return convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"executor": executor})


def reply(proxy, *blocks):
    return proxy.generate_reply([{"role": "user", "content": "\n".join(f"```{block}\n```" for block in blocks)}])


def heard(proxy, *blocks):
    seen = []
    with watching(seen.append):
        reply(proxy, *blocks)
    return seen


def test_output_arrives_while_the_code_runs_and_then_its_files(make, work):
    proxy, seen = proxy_for(make(timeout=20)), []
    for name in ("same.txt", "changed.txt"):
        (work / name).write_text("old")

    def listen(event):
        seen.append(event)
        if isinstance(event, CodeOutputDelta):
            (work / ".go").touch()

    code = """python
# filename: job.py
import os, time
print("waiting", end="")
while not os.path.exists(".go"):
    time.sleep(0.01)
os.mkdir("out")
for name in ("changed.txt", "out/new.csv"):
    with open(name, "w") as file:
        file.write("newer")
os.symlink("out", "link")
print(" done")"""
    with watching(listen):
        reply(proxy, code, "sh\necho shell")
    started, *pieces, finished = seen
    assert (type(started), type(finished)) == (CodeRunStarted, CodeRunFinished)
    assert {(each.agent, each.step_id) for each in pieces} == {(proxy, started.step_id)}
    assert "".join(each.text for each in pieces) == finished.output == "waiting done\nshell\n"
    assert (sorted(finished.files), finished.folder) == (["changed.txt", "out/new.csv"], str(work.resolve()))


def test_a_team_leaves_no_script_and_no_process(make, work):
    proxy = proxy_for(make())
    run_code_as_a_team([proxy])
    report = reply(proxy, "python\n# filename: helper.py\nn = 0", "python\nimport helper\nshare = 1 / helper.n")
    assert "ZeroDivisionError" in report
    assert "share = " in report
    holder = "import fcntl, time; fcntl.flock(f := open('lock', 'w'), fcntl.LOCK_EX); open('on', 'w'); time.sleep(600)"
    reply(proxy, f'sh\nsetsid python -c "{holder}" >/dev/null 2>&1 &')
    wait_for(work / "on")
    assert {path.name for path in work.iterdir()} - {".sandbox", "__pycache__"} == {"helper.py", "lock", "on"}
    proxy._code_runner.stopper()()
    with filelock.FileLock(work / "lock", timeout=20) as lock:
        assert lock.is_locked


@pytest.fixture
def local(work):
    return LocalCommandLineCodeExecutor(work_dir=work)


def test_ending_one_executor_takes_a_child_with_no_environment_and_spares_others(local, work):
    import psutil

    other = LocalCommandLineCodeExecutor(work_dir=work)
    code = "env -i sleep 600 >/dev/null 2>&1 & echo $!"
    ours, theirs = (psutil.Process(int(run(executor, code, "sh").output)) for executor in (local, other))

    def is_alive(process):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    local._end_processes()
    alive = [is_alive(ours), is_alive(theirs)]
    other._end_processes()
    assert alive == [False, True]


def test_a_librarys_agent_keeps_its_scripts(local, work):
    reply(proxy_for(local), "python\nprint(1)")
    assert [path.read_text() for path in work.glob("tmp_code_*")] == ["print(1)"]


def test_a_flood_reaches_listeners_as_its_start_and_its_end(local):
    seen = heard(proxy_for(local), "python\nprint('first')\nprint('x' * 30_000_000)\nprint('last')")
    text = "".join(each.text for each in seen if isinstance(each, CodeOutputDelta))
    assert text.startswith("first\nxxx")
    assert text.endswith("xxx\nlast\n")
    assert "characters left out" in text
    assert len(text) < 200_000


def test_the_list_of_files_is_bounded(local):
    assert len(heard(proxy_for(local), "sh\ntouch $(seq 150)")[-1].files) == 100


def test_nothing_is_watched_when_nobody_listens(local, monkeypatch):
    monkeypatch.setattr("convo.coding._gated.LiveOutput", None)
    monkeypatch.setattr("convo.coding._new_files.FolderWatch", None)
    assert reply(proxy_for(local), "sh\necho hi").endswith("hi\n")


def test_logs_leave_out_the_pieces_and_callbacks_get_their_text_on_request(local, tmp_path, events):
    plain = []
    stop = convo.register_event_callback(lambda agent, name, **details: plain.append((name, details)))
    try:
        with log_json(tmp_path / "log.jsonl", include_text=True):
            reply(proxy_for(local), "sh\necho hi")
    finally:
        stop()
    assert dict(events)["code_output_delta"]["text"] == "hi\n"
    assert "text" not in dict(plain)["code_output_delta"]
    log = (tmp_path / "log.jsonl").read_text()
    assert ("code_run_finished" in log, "code_output_delta" in log) == (True, False)
