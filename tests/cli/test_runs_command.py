"""`convo run` as a durable run, and `convo runs`, as real processes."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import convo
from cast import KEY, assistant, command, fenced, proxy
from model_server import Fault, tool_call

pytestmark = pytest.mark.slow

COUNT = fenced("open('runs.txt', 'a').write('x'); open('data.csv', 'w').write('changed'); print(6 * 7)")
TOOLS = '''
import os, signal

def pay(amount: int) -> str:
    """Pay."""
    with open("paid", "a") as file:
        file.write("x")
    if os.environ.get("CRASH"):
        os.kill(os.getpid(), signal.SIGKILL)
    return "Sent."
'''
SCRIPT = """
import contextlib, sys, convo, tools
from convo.testing import ScriptedModel, tool_call

model = ScriptedModel(lambda asked: "Paid. TERMINATE" if len(asked["messages"]) > 2 else tool_call("pay", amount=5))
helper = convo.AssistantAgent("helper", llm_config=model.llm_config)
user = convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
convo.register_function(tools.pay, caller=helper, executor=user, requires_approval=True)
with convo.durable(sys.argv[1]) if sys.argv[1:] else contextlib.nullcontext():
    print(user.initiate_chat(helper, message="Pay.", silent=True).summary)
"""


@pytest.fixture
def paying(configure):
    def write(tool="", more=""):
        Path("tools.py").write_text(TOOLS)
        agents = (
            f"agents:\n- {{name: u, type: user_proxy}}\n- {{name: a, tools: [{{function: 'tools.py:pay', {tool}}}]}}"
        )
        Path("team.yaml").write_text(f"{agents}\n{more}")
        return configure([tool_call("pay", amount=5), "Paid. TERMINATE"])

    return write


def listed(**environment):
    return {run["name"]: run for run in json.loads(command("runs", "list", "--json", **environment).stdout)}


def record(name, reply="Hello. TERMINATE"):
    with convo.durable(name):
        proxy().initiate_chat(assistant([reply]), message="Greet me.")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_resumes_from_anywhere_with_nothing_repeated(configure, tmp_path, monkeypatch, stop):
    asked_again = threading.Event()

    def reply(request):
        if len(request["messages"]) == 2:
            return COUNT
        if asked_again.is_set():
            return "It is 42. TERMINATE"
        asked_again.set()
        return Fault(-1)

    server = configure(reply)
    Path("desk").mkdir()
    Path("desk/data.csv").write_text("month,amount\n")
    arguments = [sys.executable, "-m", "convo", "run", "--yes", "--work-dir", "desk", "Add up data.csv."]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        reached = asked_again.wait(60)
        process.send_signal(stop)
        said = process.stderr.read()
    assert reached
    name = re.search(r"Run: (add-up-data-csv-\w+)", said)[1]
    assert listed()[name]["status"] == "interrupted"
    if stop == signal.SIGINT:
        assert process.returncode == 130 and f"convo run --resume {name}" in said
    monkeypatch.chdir("desk")
    done = command("run", "--resume", name, "--json", CONVO_HOME="../.convo")
    result = json.loads(done.stdout)
    assert (result["run"], result["summary"], len(server.requests)) == (name, "It is 42. ", 3)
    assert "month, amount" in result["chat_history"][0]["content"] and Path("runs.txt").read_text() == "x"
    assert KEY not in (tmp_path / ".convo/runs" / name / "journal.jsonl").read_text()


def test_a_failed_run_says_how_to_resume_and_takes_another_config(configure, serve):
    configure([Fault(404)])
    done = command("run", "--yes", "--name", "my job", "Hi.")
    assert done.returncode == 1 and "convo run --resume 'my job'" in done.stderr
    Path("other.json").write_text(json.dumps([serve(["Hello. TERMINATE"]).config("gpt-4o-mini")]))
    assert "Answer: Hello." in command("run", "--resume", "my job", "--config", "other.json").stdout
    assert "Answer: Hello." in command("run", "--resume", "my job").stdout


def test_an_edited_fork_takes_another_task_and_model_and_pays_only_for_what_follows(configure, serve):
    configure([COUNT, "It is 42. TERMINATE"])
    command("run", "--yes", "--name", "job", "--work-dir", ".", "Multiply.").check_returncode()
    command("runs", "fork", "job", "--at", 2, "--edited", "variant").check_returncode()
    other = serve(["Forty-two. TERMINATE"])
    Path("other.json").write_text(json.dumps([other.config("gpt-4o-mini")]))
    assert "Answer: Forty-two." in command("run", "--resume", "variant", "--config", "other.json", "In words.").stdout
    assert "Answer: Forty-two." in command("run", "--resume", "variant").stdout and Path("runs.txt").read_text() == "x"
    assert [request["messages"][1]["content"] for request in other.requests] == ["In words."]


def test_an_option_that_does_not_suit_the_run_is_not_kept(configure, serve):
    configure(["Hello. TERMINATE"])
    command("run", "--yes", "--name", "job", "Hi.")
    Path("other.json").write_text(json.dumps([serve([]).config("gpt-4o-mini")]))
    assert "has changed at step 1" in command("run", "--resume", "job", "--config", "other.json").stderr
    assert "Answer: Hello." in command("run", "--resume", "job").stdout


def test_the_variable_names_a_run_which_belongs_to_one_task(configure):
    server = configure(["Hello. TERMINATE", "Unrecorded. TERMINATE"])
    for _ in range(2):
        assert "Answer: Hello." in command("run", "--yes", f"Hi {KEY}.", CONVO_RUN="job").stdout
    assert "another task" in command("run", "--yes", "--name", "job", "Bye.").stderr and len(server.requests) == 1
    done = command("run", "--yes", "--no-journal", "--json", "Hi.", CONVO_RUN="other")
    assert json.loads(done.stdout)["run"] is None and list(listed()) == ["job"]


def test_a_budget_stops_the_run_and_a_larger_one_lasts_through_an_approval(paying):
    server = paying("requires_approval: true", "budget: {calls: 0, tokens: 100000}")
    done = command("run", "--team", "team.yaml", "--yes", "--name", "job", "Pay.")
    assert done.returncode == 3 and "Stopped: budget" in done.stdout and "--resume job" in done.stderr
    assert listed()["job"]["status"] == "stopped" and not server.requests
    done = command("run", "--resume", "job", "--max-calls", "2")
    assert done.returncode == 3 and "convo runs answer job --step 2" in done.stderr and not Path("paid").exists()
    assert 'pay({"amount": 5})' in command("runs", "show", "job").stdout and listed()["job"]["open_steps"] == [2]
    done = command("runs", "answer", "job", "yes")
    assert done.returncode == 0 and "Answer: Paid." in done.stdout and Path("paid").read_text() == "x"
    assert listed()["job"]["status"] == "finished"


@pytest.mark.parametrize("limit", ["--max-usd", "--max-tokens", "--max-seconds"])
def test_each_limit_stops_a_run(configure, limit):
    server = configure([])
    done = command("run", "--yes", "--json", "--no-journal", limit, "0", "Hi.")
    assert (done.returncode, json.loads(done.stdout)["stop_reason"], server.requests) == (3, "budget", [])


def test_a_step_in_doubt_is_answered_and_the_run_left_for_later(paying):
    paying()
    assert command("run", "--team", "team.yaml", "-y", "--name", "job", "Pay.", CRASH="1").returncode == -signal.SIGKILL
    done = command("run", "--resume", "job")
    assert done.returncode == 3 and "in doubt" in done.stderr
    assert "[2] tool pay, by u: in doubt" in command("runs", "show", "job").stdout
    assert "retry or skip" in command("runs", "answer", "job", "yes").stderr
    done = command("runs", "answer", "job", "--step", "2", "--no-continue", "skip")
    assert (done.returncode, done.stdout) == (0, "") and "convo run --resume job" in done.stderr
    assert "Answer: Paid." in command("run", "--resume", "job").stdout and Path("paid").read_text() == "x"


@pytest.mark.parametrize(("tool", "more", "paid"), [("idempotent: true", "", "xx"), ("", "in_doubt: skip", "x")])
def test_a_team_file_settles_doubt_beforehand(paying, tool, more, paid):
    paying(tool, more)
    command("run", "--team", "team.yaml", "-y", "--name", "job", "Pay.", CRASH="1")
    assert command("run", "--resume", "job").returncode == 0 and Path("paid").read_text() == paid


@pytest.mark.parametrize(("arguments", "variable"), [(["job"], ""), ([], "job")], ids=["durable", "CONVO_RUN"])
def test_an_answer_runs_the_script_again_in_its_own_folder(arguments, variable):
    Path("app").mkdir()
    Path("app/tools.py").write_text(TOOLS)
    Path("app/main.py").write_text(SCRIPT)
    environment = os.environ | {"CONVO_RUN": variable}
    first = subprocess.run([sys.executable, "main.py", *arguments], cwd="app", env=environment, input=b"", stderr=-1)
    assert b"WaitingError" in first.stderr
    assert "main.py" in command("run", "--resume", "job", CONVO_HOME="app/.convo").stderr
    command("runs", "fork", "job", "--at", "2", "copy", CONVO_HOME="app/.convo")
    done = command("runs", "answer", "job", "yes", CONVO_HOME="app/.convo")
    assert (done.returncode, done.stdout.strip(), Path("app/paid").read_text()) == (0, "Paid.", "x")
    statuses = {name: run["status"] for name, run in listed(CONVO_HOME="app/.convo").items()}
    assert statuses == {"job": "finished", "copy": "waiting"}
    if arguments:  # the script would only open "job" again
        done = command("runs", "answer", "copy", "yes", CONVO_HOME="app/.convo")
        assert done.stdout == "" and "convo.durable('copy')" in done.stderr


def test_a_fork_goes_its_own_way(configure):
    configure([COUNT, "First. TERMINATE", "Second. TERMINATE"])
    command("run", "--yes", "--name", "job", "Go.")
    assert "convo run --resume other" in command("runs", "fork", "job", "--at", "2", "other").stderr
    assert "Answer: Second." in command("run", "--resume", "other").stdout
    assert Path("coding/runs.txt").read_text() == "x" and "First." in command("runs", "show", "job").stdout


def test_list_survives_a_damaged_run_which_can_be_deleted():
    assert "no runs" in command("runs", "list").stderr and not Path(".convo").exists()
    for name in ("old", "broken", "new"):
        record(name)
    Path(".convo/runs/broken/journal.jsonl").write_text("junk\n")
    rows = [line.split() for line in command("runs", "list").stdout.splitlines()[1:]]
    assert [row[:2] for row in rows] == [["new", "finished"], ["old", "finished"], ["broken", "unreadable"]]
    assert rows[0][-2:] == ["Greet", "me."] and "damaged at line 1" in command("runs", "show", "broken").stderr
    assert command("runs", "delete", "broken").returncode == 0 and list(listed()) == ["new", "old"]


def test_what_a_model_wrote_stays_text_in_the_terminal_and_on_the_page():
    record("job", reply := "\x1b[2J<script>alert(1)</script> 支払 \ud83d\n[9] tool pay: succeeded\nTERMINATE")
    shown = command("runs", "show", "job").stdout
    assert re.findall(r"^\S+ \S+", shown, re.MULTILINE)[1:] == ["user (to", "[1] call", "assistant (to"]
    assert "\x1b" not in shown and "支払" in shown
    timeline = json.loads(command("runs", "show", "job", "--json").stdout)["timeline"]
    assert timeline[1]["step"] == 1 and timeline[2]["message"]["content"][:30] == reply[:30]
    page = command("runs", "export", "--html", "job").stdout
    assert "&lt;script&gt;" in page and "<script" not in page and "call to scripted" in page
    assert command("runs", "export", "--html", "job", "-o", "job.html").stdout == ""
    assert Path("job.html").read_text(encoding="utf-8") == page


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("runs show jog", "Did you mean 'job'?"),
        ("runs delete ..", "cannot name a run"),
        ("runs export jog -o kept", "no run"),
        ("runs export job -o absent/page.html", "absent"),
        ("runs fork job --at 7 new", "has 1 steps"),
        ("runs answer job yes", "no question waiting"),
        ("run --resume jog", "Did you mean 'job'?"),
        ("run --resume job", "not one of `convo run`"),
        ("run --resume job --no-journal", "only one of"),
        ("run --max-usd nan Go", "--max-usd"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(arguments, said):
    record("job")
    Path("kept").write_text("as it was")
    done = command(*arguments.split())
    assert done.returncode in (1, 2) and said in done.stderr and len(done.stderr.splitlines()) == 1
    assert Path("kept").read_text() == "as it was" and os.listdir(".convo/runs") == ["job"]  # noqa: PTH208
