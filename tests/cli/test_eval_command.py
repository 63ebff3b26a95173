"""`convo eval`, as a real process."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cast import KEY, command, fenced
from model_server import Fault

pytestmark = pytest.mark.slow


def doubling(request):
    number = int(request["messages"][1]["content"].split()[1])
    return f"It is {7 if number == 3 else 2 * number}. TERMINATE"


@pytest.fixture(autouse=True)
def cases():
    Path("cases.csv").write_text("Task;Answer\n" + "".join(f"Double {n};{2 * n}\n" for n in range(1, 6)))


def evaluate(*arguments):
    return command("eval", "cases.csv", "--name", "trial", *arguments)


def test_it_reports_and_min_pass_sets_the_exit_code(configure):
    server = configure(doubling)
    done = evaluate("--min-pass", "80%", "--html", "report.html")
    assert done.returncode == 0 and "Code runs in: local, with no isolation" in done.stderr
    assert "4     failed  Double 3  6         It is 7." in done.stdout and "It is 7." in Path("report.html").read_text()
    assert "Passed: 4 of 5 (80.0%, 95% confidence interval 37.6% to 96.4%)\nTokens: 550  Cost: $" in done.stdout
    again = evaluate("--min-pass", "0.81")
    assert (again.returncode, again.stdout, len(server.requests)) == (1, done.stdout, 5)
    assert "5 of 5 answered earlier" in again.stderr


def test_a_report_does_not_replace_the_cases(configure):
    configure(doubling)
    before = Path("cases.csv").read_text()
    assert evaluate("--alone").returncode == 0
    done = command("eval", "--name", "trial", "--html", "cases.csv")
    assert (done.returncode, Path("cases.csv").read_text()) == (2, before) and "would replace" in done.stderr


def test_json_is_alone_on_stdout_and_serves_as_a_baseline(configure):
    configure(doubling)
    Path("judge.py").write_text("print('loading')\ndef lenient(case, answer):\n    print('judging')\n    return True")
    Path("baseline.json").write_text(evaluate("--json", "--limit", 4).stdout, encoding="utf-16")
    found = json.loads(evaluate("--json", "--judge", "judge.py:lenient", "--compare", "baseline.json").stdout)
    assert (found["cases"], found["passed"], found["comparison"]["cases"]) == (5, 5, 4)
    assert found["comparison"]["gained"] == [found["results"][2]["id"]]
    stored = command("eval", "--name", "trial", "--compare", "baseline.json").stdout
    assert "gained  Double 3" in stored and "within noise" in stored and "The judges differ" in stored


def test_a_budget_pauses_it_and_covers_a_judging_model(configure, serve):
    server, judge = configure(doubling), serve(lambda _: "PASS")
    Path("judge.json").write_text(json.dumps([judge.config()]))
    done = evaluate("--max-calls", 3, "--min-pass", "0.1", "--judge-config", "judge.json", "-j", 1)
    assert done.returncode == 3 and "Passed: 1 of 1" in done.stdout and "4 unfinished" in done.stdout
    assert "--name trial" in done.stderr
    assert "Passed: 5 of 5" in evaluate("--max-calls", 10, "--judge-config", "judge.json").stdout
    assert (len(server.requests), len(judge.requests)) == (5, 5)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_it_goes_on_after_a_stop_in_the_middle_of_code(configure, stop):
    waits = "import os, time\nif not os.path.exists('began'):\n    open('began', 'w'); time.sleep(20)"

    def script(request):
        is_first_for_4 = [each["content"] for each in request["messages"][1:]] == ["Double 4"]
        return fenced(waits) if is_first_for_4 else doubling(request)

    def only_the_code_is_under_way():
        ended = [path for path in Path(".convo").glob("runs/*/journal.jsonl") if '"ended"' in path.read_text()]
        return len(ended) == 3 and list(Path(".convo").glob("evals/trial/work/*/began"))

    server = configure(script)
    arguments = [sys.executable, "-m", "convo", "eval", "cases.csv", "--name", "trial", "-j", "2", "--limit", "4"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not only_the_code_is_under_way():
            time.sleep(0.05)
        process.send_signal(stop)
        said = process.communicate()[1]
    assert stop == signal.SIGKILL or (process.returncode == 130 and "--name trial" in said and "Traceback" not in said)
    assert "'trial' has not finished" in evaluate("--compare", "trial").stderr
    assert "Passed: 4 of 5" in evaluate().stdout
    assert len(server.requests) == 6


def test_bad_lines_are_listed_before_anything_is_paid_for(configure):
    server = configure(doubling)
    Path("cases.csv").write_text("task,answer,files\nOne,1\nTwo,\nThree,3,absent.csv\n")
    done = evaluate("--json")
    assert (done.returncode, done.stdout, server.requests) == (2, "", [])
    assert [line[:10] for line in done.stderr.splitlines()[1:]] == ["  line 3: ", "  line 4: "]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--min-pass", "80"], "0.8 or as 80%"),
        (["--judge", "absent.py:judge"], "no file"),
        (["--compare", "absent"], "no evaluation 'absent'"),
        (["--html", "absent/report.html"], "no folder"),
        (["--name", "../up"], "cannot name"),
    ],
)
def test_a_mistake_gets_one_line_and_costs_nothing(configure, arguments, said):
    server = configure(doubling)
    done = evaluate(*arguments)
    assert (done.returncode, server.requests, done.stderr.count("\n")) == (2, [], 1) and said in done.stderr


def test_a_wrong_key_is_not_a_measurement(configure):
    configure(lambda _: Fault(401, f"bad key {KEY}"))
    done = evaluate()
    assert done.returncode == 2 and "5 crashed" in done.stdout and "401" in done.stderr and KEY not in done.stderr


def test_a_task_that_the_terminal_cannot_show_does_not_lose_the_report(configure):
    configure(doubling)
    Path("cases.csv").write_text("task,answer\nDouble 3 北京,6\n", encoding="utf-8")
    assert "Passed: 0 of 1" in command("eval", "cases.csv", PYTHONIOENCODING="cp1252").stdout
