"""`convo chat` with no terminal, its stored chats, `convo run` with files and pipes, and `convo init`."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import convo
from cast import ROOT, command, fenced, texts
from convo.teams import load_team
from model_server import Fault, tool_call
from needs import needs

pytestmark = pytest.mark.slow

LOCAL = ("--executor", "local")
MARKS = fenced("open('ran', 'w')")


def said(request):
    return texts(request["messages"][1:])


def stored(sample):
    journal = Path(".convo/runs/old/journal.jsonl")
    journal.parent.mkdir(parents=True)
    return Path(shutil.copy(Path(__file__).with_name("stored") / f"{sample}.jsonl", journal))


@pytest.fixture
def no_isolation(tmp_path):
    return {
        "PATH": str(tmp_path),
        "CONVO_SANDBOX": "bubblewrap",
        "AUTOGEN_USE_DOCKER": "",
        "DOCKER_HOST": f"unix://{tmp_path}/none",
    }


def test_a_run_of_the_release_goes_on_as_a_chat_and_is_left_as_it_was(configure):
    before = (journal := stored("run-bce41a8")).read_bytes()
    server = configure(["84.", "168."])
    first, second = (command("chat", "--continue", "old", stdin=line) for line in ("Double it.", "Again."))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    task, _, report, *rest = said(server.requests[1])
    assert task == "What is 6 times 7?" and "42" in report
    assert rest == ["It is 42. TERMINATE", "Double it.", "84.", "Again."]
    assert journal.read_bytes() == before and "440 tokens" in second.stdout and "\x1b" not in second.stdout
    listed = json.loads(command("runs", "list", "--json").stdout)
    assert sorted((run["status"], run["steps"]) for run in listed)[0] == ("finished", 3) and len(listed) == 2


def test_a_stored_chat_goes_on_after_undo_and_a_change_of_model(configure, serve):
    stored("chat-1")
    first, other = configure(["Four."]), serve(["Five.", "Six."])
    Path("other.json").write_text(json.dumps([other.config("gpt-4.1")]))
    done = command("chat", "--continue", stdin="Fourth.\n/undo\n/model other.json\nFifth.\n")
    assert done.returncode == command("chat", "--continue", stdin="Sixth.").returncode == 0, done.stderr
    assert said(first.requests[0]) == ["First.", "One.", "Third.", "Three.", "Fourth."]
    assert said(other.requests[1]) == ["First.", "One.", "Third.", "Three.", "Fifth.", "Five.", "Sixth."]


def test_a_budget_counts_the_whole_chat_and_a_failure_keeps_it(configure):
    server = configure(["One.", Fault(400, "no_luck"), "Two."])
    spent = command("chat", *LOCAL, "--max-calls", 1, stdin="A\nB\nnever read\n")
    failed = command("chat", "-c", "--max-calls", 5, stdin="C\n")
    assert (spent.returncode, failed.returncode, command("chat", "-c", stdin="D\n").returncode) == (3, 1, 0)
    assert "no_luck" in failed.stderr and said(server.requests[-1]) == ["A", "One.", "B", "C", "D"]


def test_a_handoff_team_stays_with_its_specialist(configure):
    ticket = json.dumps({"topic": "billing", "summary": "Twice.", "invoice": "A7", "resolved": False})

    configure([tool_call("transfer_to_billing_1"), "Which invoice?", ticket, "Thank you.", ticket])
    first = command("chat", "--team", "support", stdin="I paid twice.\n")
    assert "triage hands over to billing." in first.stdout and "Which invoice?" in first.stdout, first.stderr
    after = command("chat", "-c", stdin="A7\n").stdout.partition("> A7")[2]
    assert "billing\nThank you." in after and "hands over" not in after and '"topic": "billing"' in after


@pytest.mark.parametrize("arguments", [("run", "Go."), ("chat",)])
def test_a_piped_line_never_approves_code_that_closed_input_would_not(configure, no_isolation, arguments):
    configure(lambda _: MARKS)
    done = command(*arguments, stdin="Go.\n\n\n", **no_isolation)
    assert done.returncode == 1 and "Not running this code" in done.stdout and not Path("coding/ran").exists()
    assert done.stderr.count("--file -") == 1


def test_piped_answers_still_work(configure):
    server = configure([MARKS, "Done. TERMINATE", "Bye. TERMINATE"])
    done = command("run", *LOCAL, "Go.", stdin="\nThanks.\n")
    assert done.returncode == 0 and Path("coding/ran").exists() and said(server.requests[2])[-1] == "Thanks."


def test_files_are_copied_once_and_no_script_is_left(configure):
    Path("a.csv").write_text("x,y\n1,2\n")
    server = configure([fenced("print(open('a.csv').read(), open('data.csv').read())"), "TERMINATE"])
    done = command("run", *LOCAL, "--name", "n", "--file", "a.csv", "--file", "-", "Use a.csv.", stdin="p,q\n3,4\n")
    assert done.returncode == command("run", "--resume", "n").returncode == 0 and "may not find" not in done.stderr
    assert "1,2" in said(server.requests[1])[-1] and "3,4" in said(server.requests[1])[-1]
    assert sorted(path.name for path in Path("coding").iterdir()) == ["a.csv", "data.csv"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("run", *LOCAL, "--file", "absent.csv", "Go."), "no file absent.csv"),
        (("chat", *LOCAL, "OAI_CONFIG_LIST"), "may hold keys"),
        (("chat", "--continue"), "Start one with: convo chat"),
        (("chat", "--team", "analysis"), "data_analysis"),
    ],
)
def test_a_mistake_costs_nothing_and_says_what_to_change(configure, arguments, advice):
    server = configure([])
    done = command(*arguments, stdin="Go.\n")
    assert done.returncode == 1 and advice in done.stderr and "Traceback" not in done.stderr
    assert not server.requests and not Path(".convo/runs").exists()


def test_init_writes_a_project_that_runs_and_overwrites_nothing(configure):
    server = configure(["Noted."])
    Path(".gitignore").write_text("mine")
    done = command("init")
    assert "Kept .gitignore" in done.stderr and Path(".gitignore").read_text() == "mine"
    next_step = next(line for line in done.stdout.splitlines() if "convo chat" in line).split()[1:]
    assert command(*next_step, *LOCAL, stdin="Look.").returncode == 0 and "region" in said(server.requests[0])[0]
    assert len(convo.config_list_from_json("OAI_CONFIG_LIST.example.json")) == 2


def test_an_example_is_found_by_name_unless_a_file_has_that_name():
    assert load_team("support").description == load_team(ROOT / "configs/support.yaml").description
    Path("support").write_text("description: Mine.\nagents: [{name: a}, {name: b, type: user_proxy}]")
    assert load_team("support").description == "Mine."


def test_help_loads_nothing_for_charts_or_the_display():
    program = "import sys, convo.cli._main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "convo.cli._chat" in loaded
    assert not {"hashlib", "convo.runtime._charts", "rich", "prompt_toolkit"}.intersection(loaded)


def test_a_chat_that_goes_on_from_the_release_shows_its_model_charts(configure):
    stored("run-bce41a8")
    server = configure([fenced(r"open('a.png', 'wb').write(b'\x89PNG')"), "It dips."])
    assert command("chat", "--continue", "old", "--yes", stdin="Draw it.").returncode == 0
    assert "data:image/png" in str(server.requests[1]["messages"])


@pytest.mark.parametrize(("first", "then"), [("jupyter", "local"), ("local", "jupyter")])
def test_a_run_goes_on_with_another_kind_of_executor(configure, first, then):
    needs("ipykernel", None if find_spec("ipykernel") else "install the dev extra")
    server = configure([fenced("print(6 * 7)"), "42. TERMINATE"])
    assert command("run", "Go.", "--yes", "--name", "r", "--executor", first, "--max-calls", "1").returncode == 3
    resumed = command("run", "--resume", "r", "--executor", then, "--max-calls", "5")
    assert resumed.returncode == 0 and len(server.requests) == 2, resumed.stderr
