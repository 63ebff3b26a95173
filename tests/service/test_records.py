"""What is stored, and a crash at every write."""

import asyncio
import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import convo
from cast import KEY, assistant, fenced, proxy
from convo.coding import JupyterCodeExecutor
from convo.journal import RunBusyError
from convo.journal._store import FileStore
from convo.runtime._errors import ConfigError
from convo.runtime._events import TokenDelta
from convo.runtime._secrets import MASK, remember_secret
from convo.service._backend import Backend
from convo.service._progress import Progress, status_change
from convo.service._records import Change, RunRecord, change
from convo.service._runner import Runner
from convo.service._schemas import InputRequest
from convo.service._service import Service
from convo.service._sessions import sessions_of
from convo.service._sqlite import open_records
from convo.service._teams import Teams
from convo.testing import tool_call

SAMPLE = Path(__file__).with_name("records-v1.sqlite")


def adder(calls):
    def add(a: int, b: int) -> int:
        """Add."""
        calls.append((a, b))
        return a + b

    def script(request):
        said = [message["content"] for message in request["messages"][1:] if message["content"]]
        return tool_call("add", a=1, b=2) if said == ["Add."] else f"{'|'.join(said)} TERMINATE"

    def build(folder):
        user, helper = convo.UserProxyAgent("user", code_execution_config=False), assistant(script)
        convo.register_function(add, caller=helper, executor=user, description="Add.")
        return user, helper

    return build


def test_a_search_lets_other_work_go_on_between_sessions(tmp_path):
    async def turns_given_away(records):
        for number in range(20):
            run = RunRecord(owner="o", session_id=f"s{number}", task="Go.")
            await records.add(run, idempotency_key=None, most_active=20)
        search, turns = asyncio.ensure_future(anext(sessions_of(records, "o", "absent", None), None)), 0
        while not search.done():
            turns += 1
            await asyncio.sleep(0)
        return turns

    with open_records(tmp_path) as records:
        assert asyncio.run(turns_given_away(records)) >= 20


def test_a_kernel_that_has_missed_an_attempt_is_not_used_again(tmp_path):
    """As when a session goes to another worker, and then comes back."""

    def build(folder):
        def script(request):
            last = request["messages"][-1]["content"]
            return (
                f"{last} TERMINATE" if last.startswith("exitcode") else fenced("print(x := locals().get('x', 0) + 1)")
            )

        return proxy(code_execution_config={"executor": JupyterCodeExecutor(work_dir=folder)}), assistant(script)

    async def answers(records, here, there):
        for teams in (here, here, there, here):
            run = await records.add(
                RunRecord(owner="o", session_id="s", task="Go."), idempotency_key=None, most_active=1
            )
            await Runner(records, FileStore(), teams).advance(run.id)
            yield (await records.get(run.id)).state.result.response
        for teams in (here, there):
            await teams.kernels.stop_all()

    async def check():
        with open_records(tmp_path) as records:
            workers = [Teams(build, allow_unisolated=True) for _ in range(2)]
            return [(text.split()[-1], "are gone" in text) async for text in answers(records, *workers)]

    assert asyncio.run(check()) == [("1", False), ("2", False), ("1", True), ("1", True)]


def test_the_first_format_still_opens(app):
    """The sample has a finished run, and one that was queued behind it. Never make it again: add another."""
    Path(".convo/service").mkdir(parents=True)
    shutil.copy(SAMPLE, ".convo/service/records.sqlite")
    client = app(adder(calls := []))
    queued, finished = client.get("/runs").json()["runs"]
    assert client.said(finished["id"]) == ["Add.", "", "3", "Add.|3 TERMINATE"]
    assert client.stopped(queued["id"])["result"]["response"] == "Add.|3|Add.|3 |More."
    again = client.post("/runs", json={"message": "Add.", "session_id": "s"}, headers={"Idempotency-Key": "k"})
    assert (again.json()["id"], calls) == (finished["id"], [])
    [session] = client.get("/sessions").json()["sessions"]
    assert (session["title"], session["runs"]) == ("Add.", 2)
    patches = json.loads(client.get(f"/page/runs/{finished['id']}").text.removeprefix("data: "))["patches"]
    assert [(each["kind"], each.get("output")) for each in patches] == [("tool", "3"), ("reply", None)]
    assert client.delete("/sessions/s").status_code == 204 and not client.get("/runs").json()["runs"]


def test_the_second_format_still_opens(tmp_path):
    """The sample has a session of three turns, the later two stored as additions. Never make it again: add another."""
    shutil.copy(SAMPLE.with_name("records-v2.sqlite"), tmp_path / "records.sqlite")

    async def go_on(records):
        run = await records.add(
            RunRecord(owner="ann", session_id="s", task="Four."), idempotency_key=None, most_active=1
        )
        await Runner(records, FileStore(), Teams(adder([]))).advance(run.id)
        return (await records.get(run.id)).state.result.response.split("|")[::2]

    with open_records(tmp_path) as records:
        assert asyncio.run(go_on(records)) == ["One, the longest of the three tasks.", "Two.", "Three.", "Four."]


@pytest.mark.parametrize(("damage", "advice"), [("newer", "Upgrade convo"), ("garbage", "restore it")])
def test_a_file_that_cannot_be_read_is_left_alone(tmp_path, damage, advice):
    path = tmp_path / "records.sqlite"
    if damage == "newer":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        path.write_text("not a database" * 20)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=advice), open_records(tmp_path):
        pass
    assert path.read_bytes() == before


class Idle:
    async def wake(self, run_id):
        pass


class Outage(Exception):
    pass


class FailingOnce:
    """Fails at its nth save, either before or after the write."""

    def __init__(self, records, countdown, after_writing):
        self.records, self.countdown, self.after_writing = records, countdown, after_writing

    def __getattr__(self, name):
        return getattr(self.records, name)

    async def save(self, *arguments):
        self.countdown -= 1
        saved = (self.countdown != 0 or self.after_writing) and await self.records.save(*arguments)
        if self.countdown == 0:
            raise Outage
        return saved


@pytest.mark.parametrize("after_writing", [False, True])
def test_a_failure_at_any_save_leaves_no_gap_and_no_repeat(tmp_path, after_writing):
    async def attempt(records, countdown):
        calls, failing = [], FailingOnce(records, countdown, after_writing)
        teams = Teams(adder(calls))
        service = Service(Backend(records, Idle(), FileStore()), teams, max_runs=1, owner="o")
        run = await service.start(session_id=None, idempotency_key=None, task="Add.", approve=True)
        outcome = None
        while outcome in (None, "waiting"):
            if outcome:
                await service.answer(run.id, InputRequest(text=""))
            try:
                outcome = await Runner(failing, FileStore(), teams).advance(run.id)
            except Outage:
                outcome = None
        events = [json.loads(event.data) for event in await records.events(run.id, 0)]
        assert (outcome, calls) == ("finished", [(1, 2)])
        assert [each["content"] for each in events if each["type"] == "message"] == [
            "Add.",
            "",
            "3",
            "Add.|3 TERMINATE",
        ]
        assert [each["type"] for each in events if "step" in each] == ["step_started", "step_finished"]
        return failing.countdown <= 0

    with open_records(tmp_path / "records") as records:
        untouched = next(count for count in itertools.count(1) if not asyncio.run(attempt(records, count)))
    assert untouched > 5


def test_whoever_lost_a_run_cannot_write_to_it(tmp_path):
    async def take_over(records):
        run = await records.add(RunRecord(owner="o", session_id="s", task="t"), idempotency_key=None, most_active=1)
        run = await change(records, run, lambda state: status_change("running"))
        loser = Progress(records, run)
        await change(records, run, lambda state: Change({"attempt": state.attempt + 1}))
        with pytest.raises(RunBusyError):
            await loser.save(status_change("failed", error="late"))
        assert (await records.get(run.id)).state.status == "running"

    with open_records(tmp_path) as records:
        asyncio.run(take_over(records))


def test_a_key_that_is_streamed_in_pieces_is_struck_out(tmp_path):
    async def stream(records):
        run = await records.add(RunRecord(owner="o", session_id="s", task="t"), idempotency_key=None, most_active=1)
        progress = Progress(records, await change(records, run, lambda state: status_change("running")))
        for character in f"It is {KEY} now ":
            progress.on_event(TokenDelta(agent=None, text=character))
            await progress.save()
        return "".join(json.loads(event.data)["text"] for event in await records.events(run.id, 1))

    remember_secret(KEY)
    with open_records(tmp_path) as records:
        assert asyncio.run(stream(records)) == f"It is {MASK} now "
