"""What the service spends on syncs, commits, threads and long sessions: counted, and never timed."""

import asyncio
import json
import os
import sqlite3
import statistics
import threading
import time
from contextlib import closing

import pytest

import convo
from cast import assistant, proxy
from convo.cli._step_views import comparison
from convo.journal import JournalError, _batches, _manage, _requests, _store
from convo.journal._store import FileStore
from convo.runtime._secrets import MASK, remember_secret
from convo.service import _progress, _sqlite, _steps
from convo.service._backend import Backend
from convo.service._progress import Progress, encode, status_change
from convo.service._records import Change, RunRecord, change, session_key
from convo.service._runner import Runner
from convo.service._schemas import MessageEvent
from convo.service._service import Service
from convo.service._teams import Teams
from convo.testing import ScriptedModel, tool_call

pytestmark = pytest.mark.anyio

SESSION = session_key("o", "s")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def records(tmp_path):
    with _sqlite.open_records(tmp_path) as opened:
        yield opened


@pytest.fixture
def spy(monkeypatch):
    """`spy(owner, name)` gives a list, which gets the thread and the arguments of each call once it has returned."""

    def start(owner, name):
        calls, original = [], getattr(owner, name)

        def noting(*arguments, **keywords):
            result = original(*arguments, **keywords)
            calls.append((threading.current_thread(), *arguments))
            return result

        monkeypatch.setattr(owner, name, noting)
        return calls

    return start


async def add(records, task="Go.", session="s"):
    run = RunRecord(owner="o", session_id=session, task=task)
    return await records.add(run, idempotency_key=None, most_active=999)


def save(records, run, wanted):
    return change(records, run, lambda state: wanted)


async def test_runs_that_change_together_share_a_commit_and_its_sync(records, spy):
    statements, syncs = [], spy(_sqlite, "sync_to_disk")
    records._database.set_trace_callback(statements.append)

    async def start():
        run = await add(records)
        assert len(syncs) == 1
        await save(records, run, status_change("running"))
        assert len(syncs) == 2

    await asyncio.gather(*(start() for _ in range(50)))
    assert statements.count("COMMIT") == 2


async def test_a_write_that_fails_keeps_nothing_and_fails_no_other(records):
    runs = [await add(records) for _ in range(3)]
    saves = [save(records, run, Change({}, [event])) for run, event in zip(runs, ["one", None, "two"], strict=True)]
    first, failure, last = await asyncio.gather(*saves, return_exceptions=True)
    assert isinstance(failure, sqlite3.IntegrityError)
    assert [await records.get(run.id) for run in runs] == [first, runs[1], last]
    assert [await records.events(run.id, 0) for run in runs] == [[(1, "one")], [], [(1, "two")]]


async def test_a_write_that_does_not_fit_on_the_disk_fails_no_other(records):
    runs = [await add(records) for _ in range(2)]
    (pages,) = records._database.execute("PRAGMA page_count").fetchone()
    records._database.execute(f"PRAGMA max_page_count = {pages}")
    saves = [save(records, run, Change({}, ["x" * size])) for run, size in zip(runs, [1, 10**6], strict=True)]
    _, failure = await asyncio.gather(*saves, return_exceptions=True)
    assert "full" in str(failure) and await records.events(runs[0].id, 0) == [(1, "x")]


async def test_a_save_that_is_cancelled_as_the_store_closes_is_kept(tmp_path):
    with _sqlite.open_records(tmp_path) as records:
        run = await add(records)
        saving = asyncio.ensure_future(save(records, run, Change({}, ["last"])))
        await asyncio.sleep(0)
        saving.cancel()
    with _sqlite.open_records(tmp_path) as records:
        assert await records.events(run.id, 0) == [(1, "last")]


async def test_the_write_ahead_log_stays_short(records, tmp_path):
    run = await add(records)
    for _ in range(16):
        run = await save(records, run, Change({}, ["x" * 2**20]))
        assert (tmp_path / "records.sqlite-wal").stat().st_size < 6 * 2**20
    assert len(await records.events(run.id, 0)) == 16


async def test_the_loop_never_waits_for_the_disk_and_a_tool_always_does(records, spy):
    synced_before_the_tool = []

    async def pay() -> str:
        synced_before_the_tool.append(len(journal_syncs))
        return "paid"

    def build(folder):
        user, helper = proxy(), assistant([tool_call("pay"), "Done. TERMINATE"])
        convo.register_function(pay, caller=helper, executor=user, description="Pay.")
        return user, helper

    journal_syncs, record_syncs = spy(_store, "sync_to_disk"), spy(_sqlite, "sync_to_disk")
    checkpoints, run = spy(_sqlite._Writer, "_checkpoint"), await add(records)
    assert await Runner(records, FileStore(), Teams(build)).advance(run.id) == "finished"
    assert await records.erase(SESSION, [run.id])
    # Three results, the tool's start and the ending; queued, running and finished; the erasure.
    assert (synced_before_the_tool, len(journal_syncs), len(record_syncs), len(checkpoints)) == ([2], 5, 3, 1)
    assert threading.current_thread() not in [thread for thread, *_ in journal_syncs + record_syncs + checkpoints]


async def test_journals_share_threads_but_each_is_synced_and_fails_alone(spy, monkeypatch):
    logs, synced = [FileStore().open(f"run{number}") for number in range(64)], []

    def sync(descriptor):
        if descriptor == logs[5]._file.fileno():
            raise OSError(28, os.strerror(28))
        synced.append(descriptor)

    monkeypatch.setattr(_store, "sync_to_disk", sync)
    handed_over = spy(_batches, "on_a_spare_thread")
    outcomes = await asyncio.gather(*(log.sync() for log in logs), return_exceptions=True)
    assert isinstance(outcomes.pop(5), JournalError) and outcomes == [None] * 63
    assert (len(set(synced)), len(handed_over)) == (63, 4)
    for log in logs:
        log.close()


async def test_a_sync_that_hangs_holds_up_no_later_one(monkeypatch):
    freed = threading.Event()
    with closing(FileStore().open("stuck")) as stuck, closing(FileStore().open("other")) as other:
        monkeypatch.setattr(_store, "sync_to_disk", lambda file: file == stuck._file.fileno() and freed.wait(60))
        hanging = asyncio.ensure_future(stuck.sync())
        await asyncio.sleep(0.01)
        await other.sync()
        assert not hanging.done()
        freed.set()
        await hanging


async def test_a_stream_reads_its_run_only_at_the_start_and_after_a_status(records, spy):
    run, reads = await add(records), spy(_sqlite.SqliteRecords, "get")
    stream = Service(Backend(records, None, None), None, max_runs=1, owner="o").events(run, 0)
    said = encode(MessageEvent(speaker='"type":"status"', recipient="b", content='{"type":"status"}'))
    for wanted in [Change({}, [said])] * 10 + [status_change("finished")]:
        run = await save(records, run, wanted)
        assert [event.type for event in await anext(stream)] == [json.loads(wanted.events[0])["type"]]
    assert await anext(stream, None) is None and len(reads) == 2


async def test_a_loop_that_is_behind_gathers_events_for_longer(records, spy):
    progress, sleeps = Progress(records, await add(records)), spy(asyncio, "sleep")
    asyncio.get_running_loop().call_soon(time.sleep, 0.2)
    await progress._gather()
    assert [seconds for _, seconds in sleeps] == [_progress._GATHER_SECONDS, _progress._MOST_EXTRA_SECONDS]


class Process:
    """One server or worker, with a team that counts its turns in a context variable."""

    def __init__(self, records, edit=lambda messages: None):
        self.records, self.edit, self.teams = records, edit, Teams(self.build)

    def build(self, folder):
        def count(messages):
            helper.context_variables["turns"] = helper.context_variables.get("turns", 0) + 1
            self.edit(helper.chat_messages[user])
            return messages

        user = proxy()
        helper = self.helper = assistant(lambda request: f"Heard {len(request['messages']) // 2}. TERMINATE")
        helper.register_hook("process_all_messages_before_reply", count)
        return user, helper

    async def turn(self, task, session="s"):
        """Returns the tasks that the model was sent."""
        self.run = await add(self.records, task, session)
        assert await Runner(self.records, FileStore(), self.teams).advance(self.run.id) == "finished"
        return [message["content"] for message in self.helper.model.requests[0]["messages"][1::2]]

    def call(self):
        [started] = [record for record in FileStore().read(self.run.id) if record.get("kind") == "model"]
        return started["digest"], started["request"], self.prompt()

    def prompt(self):
        return _steps.step_in_detail(FileStore(), self.run.id, 1).prompt


async def test_a_late_turn_hashes_parses_and_stores_no_more_than_an_early_one(records, spy):
    process, hashed, parsed = Process(records), spy(_requests, "canonical"), spy(json, "loads")
    saves, loads, costs = spy(_sqlite.SqliteRecords, "save"), spy(_sqlite.SqliteRecords, "memory"), []
    for number in range(10, 50):
        for calls in (hashed, parsed, saves):
            calls.clear()
        await process.turn(f"Task {number}.")
        read = sum(len(text) for _, text in parsed if "histories" in text)
        costs.append((len(hashed), read, len(saves[-1][-1])))
    # A turn that stores the whole comes each time that the stored text has doubled, and the next one reads it.
    hashes, reads, writes = zip(*costs[-20:], strict=True)
    assert max(hashes) == costs[4][0] and max(statistics.median(reads), statistics.median(writes)) < 2 * costs[0][2]
    assert len(loads) == 2
    assert sum(stored for *_, stored in costs) < 4 * len(await records.memory(SESSION))
    assert process.helper.context_variables["turns"] == 40


class GroupProcess(Process):
    """Its speakers are chosen by a model, whose prompts end with an instruction."""

    def build(self, folder):
        self.helper, idle = assistant(lambda request: "Heard."), assistant([], name="idle")
        chooser, user = ScriptedModel(lambda request: self.helper.name), proxy()
        group = convo.GroupChat([user, self.helper, idle], max_round=2)
        return user, convo.GroupChatManager(group, llm_config=chooser.llm_config)

    def prompt(self):
        return _steps.step_in_detail(FileStore(), self.run.id, 2).prompt


class TimedProcess(Process):
    """Its system message is never the same twice."""

    def build(self, folder):
        user, helper = super().build(folder)
        helper.update_system_message(f"The time is {time.time_ns()}.")
        return user, helper


@pytest.mark.parametrize("kind", [Process, GroupProcess, TimedProcess])
async def test_the_journals_of_a_session_grow_linearly_though_each_turn_has_a_new_process(records, kind):
    async def size(turns):
        total = 0
        for number in range(turns):
            await (process := kind(records)).turn(f"{number}. {'A long task. ' * 300}", f"of {turns}")
            total += (FileStore().home / "runs" / process.run.id / "journal.jsonl").stat().st_size
            sent = [message["content"] for message in process.helper.model.requests[0]["messages"]]
            assert [message.content for message in process.prompt()] == sent
        return total

    assert await size(48) < 5.5 * await size(12)


async def four_turns(process, session="s", second="Two."):
    """Returns their runs. The first is stored whole, the second begins the carrying, and the others carry from it."""
    run_ids = []
    for task in ("One, which is long. " * 500, second, "Three.", "Four."):
        await process.turn(task, session)
        run_ids.append(process.run.id)
    return run_ids


def damage(run_id):
    path = FileStore().home / "runs" / run_id / "journal.jsonl"
    path.write_text(path.read_text().replace("Two.", "Too."))


@pytest.mark.parametrize("lose", [lambda run_id: FileStore().delete(run_id), damage], ids=["deleted", "damaged"])
async def test_a_prompt_says_how_much_of_it_was_in_a_lost_journal(records, lose):
    run_ids = await four_turns(process := Process(records))
    whole = process.prompt()
    FileStore().delete(run_ids[0])
    assert process.prompt() == whole and len(whole) == 8
    lose(run_ids[1])
    system, note, *rest = process.prompt()
    assert note.role == "note" and "not shown: 3." in note.content and [system, *rest] == [whole[0], *whole[4:]]
    FileStore().delete(run_ids[1])
    _manage.fork(FileStore(), run_ids[3], 1, run_ids[1])
    assert process.prompt() == [system, note, *rest]


@pytest.mark.parametrize("deleted", [slice(None), slice(2), slice(2, 3), slice(3, 4)], ids=str)
async def test_turns_after_a_prune_show_their_whole_prompts(records, deleted):
    run_ids = await four_turns(process := Process(records))
    for run_id in run_ids[deleted]:
        FileStore().delete(run_id)
    for each in (process, process, Process(records), process):
        await each.turn("More.")
        sent = [message["content"] for message in each.helper.model.requests[0]["messages"]]
        assert [message.content for message in each.prompt()] == sent
    assert any("carried" in record for record in FileStore().read(process.run.id))


async def test_a_fork_of_a_turn_needs_no_other_journal(records):
    run_ids = await four_turns(process := Process(records))
    whole = process.prompt()
    _manage.fork(FileStore(), run_ids[3], 1, "fork")
    for run_id in run_ids:
        FileStore().delete(run_id)
    assert _steps.step_in_detail(FileStore(), "fork", 1).prompt == whole


async def test_turns_that_differ_only_in_lost_messages_still_differ(records):
    sessions = [await four_turns(Process(records), name, f"Pay {name}.") for name in ("Alice", "Bobby")]
    for run_ids in sessions:
        FileStore().delete(run_ids[1])
    facts = comparison(FileStore(), *(run_ids[3] for run_ids in sessions))
    assert facts["differs_in"] == "request" and "journal of an earlier turn has been deleted" in facts["diff"][-1]


async def test_a_session_is_the_same_whichever_process_takes_a_turn(records):
    steady, tasks = Process(records), [f"Task {number}." for number in range(12)]
    here, there = Process(records), Process(records)
    for number, task in enumerate(tasks, 1):
        processes = {"steady": steady, "new": Process(records), "moving": here if number % 3 else there}
        for session, process in processes.items():
            assert await process.turn(task, session) == tasks[:number]
            assert process.call() == steady.call() and process.helper.context_variables["turns"] == number


async def test_an_edit_to_an_old_message_is_remembered(records):
    process = Process(records)
    for task in ("One, which is long. " * 50, "Two.", "Three."):
        await process.turn(task)
    process.edit = lambda messages: messages[0].update(content="Edited.")
    await process.turn("Four.")
    process.edit = lambda messages: None
    assert await process.turn("Five.") == ["Edited.", "Two.", "Three.", "Four.", "Five."]
    assert process.call()[2][1].content == "Edited."
    assert (await Process(records).turn("Six."))[0] == "Edited."


async def test_a_key_that_is_learned_late_is_struck_from_earlier_turns(records):
    key, warm = f"sk-late-{os.urandom(12).hex()}", Process(records)
    for session in ("other", "s"):
        for task in (f"It is {key}. " * 50, "Two.", "Three."):
            await warm.turn(task, session)
    remember_secret(key)
    await warm.turn("Four.")
    await (cold := Process(records)).turn("Four.", "other")
    assert warm.call() == cold.call()
    assert key not in (memory := await records.memory(SESSION)) and MASK in memory


async def test_a_session_that_was_erased_elsewhere_leaves_nothing(records, tmp_path):
    process, run_ids = Process(records), []
    for task in ("One, which is long. " * 50, "Two.", "Zanzibar."):
        await process.turn(task)
        run_ids.append(process.run.id)
    assert await records.erase(SESSION, run_ids)
    assert not any(b"Zanzibar" in path.read_bytes() for path in tmp_path.glob("records.*"))
    await Process(records).turn("Anew.")
    assert await process.turn("Again.") == ["Anew.", "Again."]


@pytest.mark.parametrize(("limit", "value"), [("_RECENT_SESSIONS", 2), ("_RECENT_CHARACTERS", 10_000)])
async def test_a_process_keeps_only_the_sessions_that_it_used_last(records, monkeypatch, limit, value):
    monkeypatch.setattr(f"convo.service._memory.{limit}", value)
    process = Process(records)
    for session in "aabbccb":
        await process.turn("x" * 1000 if await records.memory(session_key("o", session)) is None else "On.", session)
    assert list(process.teams.memories._memories) == [session_key("o", session) for session in "cb"]
