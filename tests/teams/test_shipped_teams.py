"""The files in configs/, through the real command."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from cast import ROOT, command, fenced, names
from convo.teams import load_team
from convo.teams._file import default_team
from convo.testing import ScriptedModel
from model_server import tool_call

CONFIGS = ROOT / "configs"

WRONG = fenced("# filename: solution.py\ndef add(a, b):\n    return a - b")
RIGHT = WRONG.replace("a - b", "a + b")
TESTS = fenced("""\
# filename: test_solution.py
import unittest
from solution import add

class Add(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(add(2, 3), 5)

unittest.main(verbosity=2)""")


@pytest.fixture
def run(serve):
    def run(team, task, script, *options, **more):
        server = serve(script)
        Path("models.json").write_text(json.dumps([server.config()]))
        done = command("run", "--team", team, "--config", "models.json", "--json", *options, task, **more)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), server.requests

    return run


def test_the_assistant_file_is_the_default_pair(run):
    file = CONFIGS / "assistant.yaml"
    shipped, default = (team._schema.model_dump(exclude={"description"}) for team in (load_team(file), default_team()))
    assert shipped == default
    result, requests = run(file, "What is 2**10?", [fenced("print(2**10)"), "It is 1024. TERMINATE"], "--yes")
    assert "1024" in requests[1]["messages"][-1]["content"]
    assert (result["summary"].strip(), result["stop_reason"]) == ("It is 1024.", "terminated")


def test_the_researcher_reads_a_source_and_saves_a_report(run):
    Path("notes.txt").write_text("QUIC runs over UDP.")
    fetch = f"from urllib.request import urlopen\nprint(urlopen({Path('notes.txt').absolute().as_uri()!r}).read())"
    report = "# HTTP/3\n\nIt runs over UDP:\n\n```sh\ncurl --http3\n```"
    script = [fenced(fetch), f"````markdown\n<!-- filename: http3.md -->\n{report}\n````", "See http3.md. TERMINATE"]
    result, requests = run(CONFIGS / "research_report.yaml", "Report on HTTP/3", script, "--yes", "--work-dir", "out")
    assert "QUIC runs over UDP." in requests[1]["messages"][-1]["content"]
    assert Path("out/http3.md").read_text().strip() == report
    assert result["stop_reason"] == "terminated"


def test_the_analyst_approves_code_and_asks_a_further_question(run):
    Path("coding").mkdir()
    Path("coding/sales.csv").write_text("month,amount\nMay,5\nJune,7\n")
    rows = "import csv\nrows = list(csv.DictReader(open('sales.csv')))\n"
    script = [
        fenced(rows + "print(max(rows, key=lambda row: int(row['amount']))['month'])"),
        "June. TERMINATE",
        fenced("print(sum(int(row['amount']) for row in rows))"),
        "Twelve. TERMINATE",
    ]
    typed = "\nAnd the total?\n\n\n"
    result, requests = run(CONFIGS / "data_analysis.yaml", "Best month in sales.csv?", script, stdin=typed)
    heard = [request["messages"][-1]["content"] for request in requests]
    assert "amount" in heard[0]
    assert (heard[1].split()[-1], heard[2], heard[3].split()[-1]) == ("June", "And the total?", "12")
    assert result["stop_reason"] == "terminated"


def test_a_failing_test_goes_back_to_the_programmer(run):
    script = [WRONG, "Approved", TESTS, RIGHT, "Approved", TESTS, "add works. TERMINATE"]
    result, requests = run(CONFIGS / "code_review.yaml", "Write add(a, b).", script, "--yes")
    one_pass = ["programmer", "workspace", "reviewer", "tester", "user"]
    assert names(result["chat_history"]) == ["user", *one_pass, *one_pass, "programmer"]
    for request, outcome in ((requests[3], "AssertionError: -1 != 5"), (requests[6], "test_sum) ... ok")):
        assert request["messages"][0]["content"].startswith("You are the programmer.")
        assert outcome in request["messages"][-1]["content"]
    assert "a + b" in Path("coding/solution.py").read_text()
    assert (result["summary"].strip(), result["stop_reason"]) == ("add works.", "terminated")


@pytest.mark.parametrize(
    "too_soon",
    [
        [f"{RIGHT}\nTERMINATE", "Approved. TERMINATE", "TERMINATE", "TERMINATE"],
        [WRONG, "Approved", TESTS, "It works. TERMINATE"],
        [RIGHT, "Approved", TESTS, f"{WRONG}\nTERMINATE"],
    ],
    ids=["with no tests", "after a failure", "with untested changes"],
)
def test_the_review_cannot_end_before_the_tests_pass(drive, too_soon):
    model = ScriptedModel([*too_soon, "Approved", TESTS, RIGHT, "Approved", TESTS, "Done. TERMINATE"])
    team = load_team(CONFIGS / "code_review.yaml").build(llm_config=model.llm_config, unattended=True)
    result = drive(team).run("Write add(a, b), then say TERMINATE")
    assert (result.summary.strip(), result.stop_reason) == ("Done.", "terminated")


def test_a_json_team_with_a_tool_that_prints_and_an_mcp_server(run):
    shutil.copy(ROOT / "tests/tools/mcp_old_server.py", "server.py")
    Path("tools.py").write_text('def shout(text: str):\n    """Shout."""\n    print("noise")\n    return text.upper()')
    team = {
        "agents": [{"name": "u", "type": "user_proxy"}, {"name": "a", "tools": "tools.py:shout", "mcp_servers": "old"}],
        "mcp_servers": {"old": {"command": "${PYTHON}", "args": ["server.py"]}},
    }
    Path("team.json").write_text(json.dumps(team))
    script = [tool_call("shout", text="hi"), tool_call("echo", n=1), "TERMINATE"]
    result, _ = run("team.json", "Go", script, "--yes", PYTHON=sys.executable)
    assert [message["content"] for message in result["chat_history"][2::2]] == ["HI", '{"n": 1}']


def test_a_mistake_in_a_team_file_is_one_line():
    Path("team.yaml").write_text("agents:\n  - nam: a\n")
    done = command("run", "--team", "team.yaml", "Go")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "convo: team.yaml, line 2, agents[0].nam: there is no such field. Did you mean 'name'?\n"
