"""A real process is killed at every line of its journal, and at random moments, and is then run again."""

import json
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from cast import KEY, fenced
from convo.journal import _manage
from convo.journal._store import FileStore
from forking import processes

PROGRAM = str(Path(__file__).with_name("crashing_program.py"))
IN_DOUBT = 7

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")]

CHILD = """
import os, runpy, sys
from contextlib import redirect_stdout
from convo.journal import InDoubtError
os.environ.update(environment)
os.chdir(folder)
sys.argv[1:] = [url]
try:
    with open("result.json", "w") as out, redirect_stdout(out):
        runpy.run_path(program, run_name="__main__")
except InDoubtError as error:
    open("doubt.txt", "w").write(str(error))
    sys.exit(7)
"""


def model(body):
    who, turn = body["messages"][0]["content"], len(body["messages"])
    if who == "planner":
        calls = [{"function": {"name": "lookup", "arguments": json.dumps({"item": item})}} for item in ("tea", "rice")]
        return {"content": None, "tool_calls": calls}
    if who == "coder":
        return fenced("open('effects.log', 'a').write('code\\n'); print(6 * 7)")
    return f"{who} at {turn}"


class Trial:
    def __init__(self, folder, server, mode):
        self.folder, self.server = folder, server
        self.environment = {"CONVO_RUN": "job", "TEST_KEY": KEY, "ASYNC": "1" if mode == "async" else ""}
        self.store, self.journal = FileStore(folder / ".convo"), folder / ".convo/runs/job/journal.jsonl"
        folder.mkdir()
        server.requests.clear()

    def start(self, **environment):
        names = {"program": PROGRAM, "folder": str(self.folder), "url": self.server.config()["base_url"]}
        child = processes.Process(target=exec, args=(CHILD, names | {"environment": self.environment | environment}))
        child.start()
        return child

    def run(self, **environment):
        child = self.start(**environment)
        child.join()
        return child.exitcode

    def effects(self):
        log = self.folder / "effects.log"
        calls = (f"model {json.dumps(body['messages'])}" for body in self.server.requests)
        return Counter([*(log.read_text().splitlines() if log.exists() else ()), *calls])

    def finish(self):
        """Resume to the end. Returns the result, and the kinds of the steps that the crash left unfinished."""
        before = _manage.history_of(self.store, "job").steps if self.journal.exists() else []
        for _ in range(3):  # two tools can be in doubt at once
            if (exit_code := self.run()) != IN_DOUBT:
                break
            step = _manage.unanswered(_manage.history_of(self.store, "job"))[0].id
            assert "convo runs answer job --step" in (self.folder / "doubt.txt").read_text()
            _manage.answer(self.store, "job", "retry", step)
        assert exit_code == 0
        result = json.loads((self.folder / "result.json").read_text())
        drawn = [step.end["result"] for step in before if step.state == "finished" and "random" in step.title]
        # The last two speakers are drawn at random. Those that were drawn before the crash must stand.
        speakers = [message.pop("name") for message in result["chat_history"][-2:]]
        assert speakers[: len(drawn)] == ["ab"[index - 5] for index in drawn]
        for message in result["chat_history"]:
            message.pop("name", None)
        return result, Counter(step.kind for step in before if step.state != "finished")


def check(trial, expected, effects):
    result, unfinished = trial.finish()
    assert result == expected
    assert trial.effects().keys() == effects.keys()
    repeated = Counter(effect.split()[0] for effect in (trial.effects() - effects).elements())
    assert repeated <= unfinished, "a finished effect was repeated"
    assert KEY not in trial.journal.read_text()


@pytest.fixture(params=["sync", "async"])
def trials(request, serve, tmp_path):
    server = serve(model)
    unbroken = Trial(tmp_path / "unbroken", server, request.param)

    expected, _ = unbroken.finish()
    effects = unbroken.effects()
    assert len(expected["chat_history"]) == 9 and set(effects.values()) == {1} and len(effects) == 10

    def make(name):
        return Trial(tmp_path / str(name), server, request.param)

    return make, expected, effects, len(unbroken.journal.read_bytes().splitlines())


def test_killed_at_every_line_of_the_journal(trials):
    make, expected, effects, lines = trials
    for line in range(1, lines):
        trial = make(line)
        assert trial.run(DIE_AT_LINE=str(line)) == -signal.SIGKILL
        check(trial, expected, effects)


def test_killed_at_random_moments(trials):
    make, expected, effects, lines = trials
    chance = random.Random(5)
    for number in range(10):
        trial, line, delay = make(number), chance.randrange(lines - 1), chance.uniform(0, 0.02)
        child = trial.start()
        while child.is_alive() and not (trial.journal.exists() and trial.journal.read_bytes().count(b"\n") > line):
            time.sleep(0.001)
        time.sleep(delay)
        child.kill()
        child.join()
        check(trial, expected, effects)
