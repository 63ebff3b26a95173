"""A durable run restores what tools did to the context variables."""

import json
import signal
import sys
import threading
from pathlib import Path

import pytest

import convo
from cast import thinker
from convo.testing import tool_call
from forking import processes

PROGRAM = str(Path(__file__).with_name("handoff_program.py"))
CHILD = "import os, runpy; os.chdir(folder); runpy.run_path(program)['main'](mode, line)"


def run_program(folder, mode, line=None):
    variables = {"folder": str(folder), "program": PROGRAM, "mode": mode, "line": line}
    process = processes.Process(target=exec, args=(CHILD, variables))
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("mode", ["run", "async"])
def test_a_pattern_group_that_is_killed_at_any_line_resumes_to_the_same_context_and_result(mode, tmp_path):
    assert run_program(tmp_path, mode) == 0
    expected = json.loads(Path("result.json").read_text())
    assert expected[1] == "Paid (6, datetime.date(2026, 1, 2)) for ['tea', 'jam']." and "coupon" not in expected[0]
    for line in range(1, len(Path(".convo/runs/shop/journal.jsonl").read_text().splitlines())):
        (folder := tmp_path / str(line)).mkdir()
        assert (run_program(folder, mode, line), run_program(folder, mode)) == (-signal.SIGKILL, 0), line
        assert json.loads((folder / "result.json").read_text()) == expected, line
        assert (folder / "effects.log").read_text().split() == ["tea", "jam", "charge"], line


def change(function, script, **values):
    def act(context: convo.ContextVariables) -> None:
        """Acts."""
        function(context)

    agent = thinker(script, functions=act, context_variables=values)
    with convo.durable("context"):
        return agent.run("Go.").context_variables.to_dict()


def add_then_fail(context):
    context["n"] += 1
    raise ValueError("too late")


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda context: context.set("n", True), "{'n': True}"),
        (lambda context: context.clear(), "{}"),
        (lambda context: context.set(7, {1, 2}), "{'n': 1, 7: {1, 2}}"),
        (add_then_fail, "{'n': 2}"),
    ],
)
def test_a_replay_gives_the_same_values_with_their_types(function, expected):
    assert repr(change(function, [tool_call("act"), "Done."], n=1)) == repr(change(None, [], n=1)) == expected


def test_a_value_that_cannot_be_stored_is_pointed_out_at_the_first_run():
    script, lock = [tool_call("act"), "Done."], threading.Lock()
    with pytest.warns(UserWarning, match="will not restore.*'lock'"), pytest.raises(convo.ConvoError, match="'new'"):
        change(lambda context: context.set("new", object()), script, lock=lock)
