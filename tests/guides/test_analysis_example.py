"""The data analysis assistant, run as a user runs it. The scripted model knows no figure but those it is shown."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bar_charts import bar_heights
from cast import ROOT

pytestmark = pytest.mark.slow


def act(action, **args):
    return json.dumps({"thought": f"Next, {action}.", "action": action, "args": args})


def analyst(request):
    seen = [each["content"].removeprefix("Observation: ") for each in request["messages"] if each["role"] == "user"]
    match seen[1:]:
        case []:
            return act("describe_table", table="sales")
        case [_]:
            return act("query_database", query="SELECT month, region, sum(amount) FROM sales GROUP BY 1, 2")
        case [_, table]:
            rows = [json.loads(line) for line in table.splitlines()[1:-1]]
            before, after = ({row[1]: row[2] for row in rows if row[0] == month} for month in ("March", "April"))
            return act("analyze_data", before=before, after=after | {"East": 5})
        case [_, _, analysis]:
            growth = json.loads(analysis)["growth_percent"]
            return act("plot_chart", kind="bar", x=list(growth), series={"Growth in %": list(growth.values())})
        case [_, _, analysis, saved]:
            return f"{next(iter(json.loads(analysis)['growth_percent']))} grew fastest. {saved}"


@pytest.fixture
def run(serve, monkeypatch):
    def start(script, *arguments):
        server = serve(script)
        monkeypatch.setenv("OAI_CONFIG_LIST", json.dumps([server.config()]))
        command = [sys.executable, ROOT / "examples" / "data_analysis_assistant.py", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False), server.requests

    return start


def test_it_queries_analyses_and_draws_the_right_bars(run):
    done, requests = run(analyst)
    assert (done.returncode, done.stderr) == (0, "")
    assert "CREATE TABLE sales" in requests[0]["messages"][0]["content"]
    assert "sum 13100" in done.stdout
    assert "{'North': 34.5, 'West': 12.5, 'South': -9.8}, 'not_comparable': ['East']" in done.stdout
    [picture] = Path("coding").resolve().iterdir()
    assert done.stdout.splitlines()[-1] == f"North grew fastest. Saved the bar chart as {picture}"
    heights = bar_heights(picture)
    assert [34.5 * height / heights[0] for height in heights] == pytest.approx([34.5, 12.5, -9.8], abs=0.2)


def test_a_refusal_goes_back_to_the_model_and_no_answer_is_a_failure(run):
    done, requests = run(lambda request: act("query_database", query="DROP TABLE sales"))
    assert "read-only" in requests[-1]["messages"][-1]["content"]
    assert (done.returncode, done.stderr) == (1, "No answer was reached within max_turn (8).\n")


def test_a_missing_database_is_named(run):
    done, _ = run([], "--database", "absent.db")
    assert done.returncode == 1
    assert done.stderr.startswith("There is no database at")
