"""`convo run`, as a real process."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cast import KEY, ROOT, command, fenced
from model_server import Fault
from scripted_wire import claude_says

pytestmark = pytest.mark.slow

SCRIPT = [fenced("open('ran', 'w'); print(6 * 7)"), "It is 42. TERMINATE"]


def test_it_names_the_model_and_ends_with_the_answer_reason_and_cost(configure):
    server = configure(SCRIPT)
    done = command("run", "--yes", "Multiply.")
    assert done.returncode == 0 and "gpt-4o (from OAI_CONFIG_LIST)" in done.stderr and Path("coding/ran").exists()
    assert done.stdout.endswith("Answer: It is 42.\nStopped: terminated\nTokens: 220  Cost: $0.0007\n")
    assert server.requests[0]["stream"]


def test_json_is_alone_on_stdout_even_when_a_person_is_asked(configure):
    configure(SCRIPT)
    done = command("run", "--json", "--work-dir", "desk", "Multiply.", stdin="\n\n")
    result = json.loads(done.stdout)
    assert (result["summary"], result["stop_reason"], len(result["chat_history"])) == ("It is 42. ", "terminated", 4)
    assert "about to run" in done.stderr and Path("desk/ran").exists() and result["cost"]


def test_the_person_can_refuse_the_code(configure):
    configure(SCRIPT)
    assert "Stopped: human_exit" in command("run", "Multiply.", stdin="exit\n").stdout
    assert not Path("coding/ran").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "TASK"),
        ([" "], "empty"),
        (["--config", "absent.json", "x"], "absent.json"),
        (["--config", "broken.json", "x"], "broken.json, line 2"),
        (["--work-dir", "broken.json", "x"], "is a file"),
        (["--colour", "x"], "--colour"),
        (["x"], "401"),
    ],
)
def test_a_mistake_gets_one_line(configure, arguments, said):
    configure([Fault(401, f"bad key {KEY}")])
    Path("broken.json").write_text(f'[{{"model": "m",\n"api_key" "{KEY}"}}]')
    done = command("run", "--yes", *arguments)
    assert done.returncode != 0 and said in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr and KEY not in done.stderr + done.stdout


def test_importing_and_help_load_nothing_heavy():
    code = "import sys, convo, convo.cli; print(*{'openai', 'pydantic', 'asyncio', 'docker'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.xdist_group("embedded")
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "task", ["What is the sum of all prime numbers below 100?", "What is the total amount in coding/sales.csv?"]
)
def test_the_embedded_model_solves_a_task_with_code(task):
    Path("coding").mkdir()
    rows = Path(shutil.copy(ROOT / "coding/sales.csv", "coding")).read_text().split()[1:]
    answer = "1060" if "prime" in task else str(int(sum(float(row.split(",")[-1]) for row in rows)))
    done = command("run", "--yes", "--json", task)
    result = json.loads(done.stdout)
    outputs = [message["content"] for message in result["chat_history"] if message["content"].startswith("exitcode: 0")]
    assert answer in outputs[-1] and answer in result["summary"] and result["stop_reason"] == "terminated"


def test_a_data_file_outside_the_work_folder_is_pointed_out(configure):
    configure(lambda _: "TERMINATE")
    Path("coding").mkdir()
    for name in ("stray.csv", "coding/inside.csv", "both.csv", "coding/both.csv"):
        Path(name).write_text("a,b\n")
    notes = command("run", "--yes", "Add up stray.csv, coding/inside.csv, both.csv and new.csv.").stderr
    assert notes.count("may not find") == notes.count("may not find stray.csv") == 1


APPEND = fenced("open('log', 'a').write('ran ')")


def test_yes_on_a_run_that_found_nobody_to_ask_repeats_no_code(configure):
    configure([APPEND, "Done. TERMINATE"])
    assert command("run", "--name", "job", "--max-calls", 1, "Append.").returncode == 3
    for options in (["--yes", "--max-calls", 9], []):
        assert "Answer: Done." in command("run", "--resume", "job", *options).stdout
    assert Path("coding/log").read_text() == "ran "


def test_a_run_that_found_nobody_asks_about_new_code_once_someone_is_there(configure):
    configure([APPEND, fenced("open('new', 'w')"), "As you wish. TERMINATE"])
    assert command("run", "--name", "job", "--max-calls", 1, "Append.").returncode == 3
    for typed in ("Do not run that.\n\n", ""):
        assert "Answer: As you wish." in command("run", "--resume", "job", "--max-calls", 9, stdin=typed).stdout
    assert Path("coding/log").read_text() == "ran " and not Path("coding/new").exists()


def test_a_finished_run_that_found_nobody_replays_without_asking(configure):
    configure([APPEND, "Done. TERMINATE"])
    command("run", "--name", "job", "Append.").check_returncode()
    stored = Path(".convo/runs/job/journal.jsonl").read_bytes()
    assert "Answer: Done." in command("run", "--resume", "job", stdin="Something else.\n").stdout
    assert Path(".convo/runs/job/journal.jsonl").read_bytes() == stored


def test_one_model_needs_no_file_and_its_finer_token_counts_are_shown(serve):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 990, "output_tokens": 50}
    reply = claude_says("It is 4. TERMINATE", usage=usage | {"output_tokens_details": {"thinking_tokens": 40}})
    server = serve([Fault(200, body=json.dumps(reply).encode())])
    where = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.port}"}
    done = command("run", "--model", "anthropic/claude-sonnet-4-6", "--name", "sum", "2 + 2?", **where)
    assert "Answer: It is 4." in done.stdout and server.paths == ["/v1/messages"], done.stderr
    assert command("runs", "show", "sum").stdout.count("1,050 tokens (990 cached, 40 reasoning)") == 2
    assert KEY not in "".join(path.read_text() for path in Path().rglob("*.jsonl"))
