"""Tasks, threads, pools and forked processes in a durable run."""

import asyncio
import contextvars
import json
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import convo
from cast import assistant, command, proxy
from convo.journal import DriftError, JournalError, _manage
from convo.journal._store import FileStore

JOURNAL = Path(".convo/runs/job/journal.jsonl")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


class Crash(BaseException):
    pass


def in_tasks(work, order):
    """Call `work(number)` in a job for each number. The jobs start as they are numbered, and call in this order."""

    async def main():
        turns = {number: asyncio.Event() for number in order}

        async def job(number):
            await turns[number].wait()
            return work(number)

        tasks = [asyncio.create_task(job(number)) for number in sorted(order)]
        for number in order:
            turns[number].set()
            await tasks[number]
        return [task.result() for task in tasks]

    return asyncio.run(main())


def in_a_pool(work, order, wrap=lambda job: (job,)):
    turns = {number: threading.Event() for number in order}

    def job(number):
        return turns[number].wait() and work(number)

    with ThreadPoolExecutor(len(order)) as pool:
        futures = [pool.submit(*wrap(job), number) for number in sorted(order)]
        for number in order:
            turns[number].set()
            futures[number].exception()
    return [future.result() for future in futures]


def in_copied_contexts(work, order):
    return in_a_pool(work, order, lambda job: (contextvars.copy_context().run, job))


@pytest.mark.parametrize("side_by_side", [in_tasks, in_a_pool, in_copied_contexts])
@pytest.mark.parametrize("kind", ["step", "chat"])
def test_equal_requests_keep_their_own_results_and_the_first_run_says_how(side_by_side, kind):
    def work(number):
        if kind == "step":
            return convo.step(uuid.uuid4)
        return proxy().initiate_chat(assistant(lambda _: str(random.random())), message="Guess.", max_turns=1).summary

    with pytest.warns(UserWarning, match="equal requests.*order in which the jobs were started"), convo.durable("job"):
        first = side_by_side(work, [0, 1, 2])
    with convo.durable("job"):
        assert side_by_side(work, [2, 0, 1]) == first and len(set(first)) == 3


def test_a_job_with_no_record_does_not_take_the_result_of_one_that_has_yet_to_come():
    given = []

    def crash_after(number):
        given.append(convo.step(uuid.uuid4))
        raise Crash

    with pytest.raises(Crash), convo.durable("job"):
        in_tasks(crash_after, [0, 1])
    with convo.durable("job"):
        first, second = in_tasks(lambda number: convo.step(uuid.uuid4), [1, 0])
    assert first == given[0] != second


def test_when_two_jobs_lay_claim_to_one_result_the_run_stops():
    def draw(number):
        return convo.step(random.randrange, 10**9)

    with convo.durable("job"):
        in_tasks(lambda number: number or draw(number), [0, 1])
    with pytest.raises(DriftError, match="cannot tell whose result this is"), convo.durable("job"):
        in_tasks(draw, [1, 0])


def test_results_come_in_the_order_in_which_they_came_before():
    async def main(order):
        turns, ended = {name: asyncio.Event() for name in order}, []

        async def job(name):
            await convo.step(turns[name].wait, key=name)
            ended.append(name)

        tasks = {name: asyncio.create_task(job(name)) for name in sorted(order)}
        for name in order:
            turns[name].set()
            await tasks[name]
        return convo.step("".join, ended)

    for order in ("cab", "abc"):
        with convo.durable("job"):
            assert asyncio.run(main(order)) == "cab"


@pytest.mark.parametrize("start", ["pool", "thread"])
def test_threads_that_a_task_starts_are_in_its_run_and_its_budget(start):
    def ask():
        answers.append(assistant(lambda _: str(random.random())).generate_reply([{"content": "Guess."}]))

    async def main():
        with convo.durable("job"), convo.budget(calls=9) as budget:
            if start == "pool":
                await asyncio.get_running_loop().run_in_executor(None, ask)
            else:
                (thread := threading.Thread(target=ask)).start()
                thread.join()
        await asyncio.get_running_loop().run_in_executor(None, ask)  # the same thread, but no longer in the run
        return budget.spent.calls

    answers = []
    assert [asyncio.run(main()), asyncio.run(main())] == [1, 1]
    assert answers[0] == answers[2] and len(set(answers)) == 3


@pytest.mark.slow
def test_jobs_that_begin_before_the_run_of_the_process_opens_are_told_apart():
    Path("job.py").write_text(
        "import asyncio, sys, uuid, convo\n"
        "async def job(name):\n"
        "    await asyncio.sleep(0.05 * (name != sys.argv[1]))\n"
        "    return convo.step(uuid.uuid4).hex\n"
        "async def main():\n"
        "    print(await asyncio.gather(job('x'), job('y')))\n"
        "asyncio.run(main())\n"
    )
    environment = os.environ | {"CONVO_RUN": "job"}
    first, second = (subprocess.check_output([sys.executable, "job.py", name], env=environment) for name in "xy")
    assert first == second


def test_a_task_that_starts_its_successor_keeps_a_short_name():
    async def main():
        async def page(number):
            convo.step(str, number)
            tasks.extend([asyncio.create_task(page(number + 1))] if number < 40 else [])

        tasks = [asyncio.create_task(page(0))]
        for task in tasks:
            await task

    for _ in range(2):
        with convo.durable("job"):
            asyncio.run(main())
    steps = _manage.history_of(FileStore(), "job").steps
    assert len(steps) == 41 and max(step.lane.count("/") for step in steps) < 10


def in_children(work):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(work, "ab")


def draw(name):
    return convo.step(os.urandom, 8)


def draw_in_a_run_of_its_own(name):
    with convo.durable(f"child {name}"):
        return draw(name)


@needs_fork
def test_a_forked_child_is_refused_and_harms_nothing():
    for _ in range(2):
        with convo.durable("job"):
            convo.step(str, 1)
            with pytest.raises(JournalError, match=r"forked inside the run 'job'.*convo\.durable"):
                in_children(draw)
            assert FileStore().is_open("job")
    assert len(_manage.history_of(FileStore(), "job").steps) == 1


@needs_fork
@pytest.mark.parametrize("work", [lambda: in_children(draw_in_a_run_of_its_own), lambda: convo.step(in_children, draw)])
def test_a_child_may_have_its_own_run_or_be_part_of_a_step(work):
    results = []
    for _ in range(2):
        with convo.durable("job"):
            results.append(work())
    assert results[0] == results[1]


@needs_fork
def test_a_child_that_leaves_the_block_does_not_end_its_parents_run():
    try:
        with convo.durable("job"):
            if child := os.fork():
                os.waitpid(child, 0)
                assert FileStore().is_open("job") and b"ended" not in JOURNAL.read_bytes()
    finally:
        if not child:
            os._exit(0)


def test_replays_take_no_lock_and_can_run_beside_a_writer():
    with convo.durable("job"):
        first = convo.step(uuid.uuid4)
        for _ in range(2):
            with convo.durable("job", replay_only=True):
                assert convo.step(uuid.uuid4) == first


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's permissions")
def test_a_recording_that_cannot_be_written_is_read_and_replayed():
    Path("job.py").write_text(
        "import os, sys, convo\n"
        "with convo.durable('job', replay_only=sys.argv[1] == 'replay'):\n"
        "    print([convo.step(os.urandom, 4) for _ in range(int(sys.argv[2]))])\n"
    )
    first = subprocess.check_output([sys.executable, "job.py", "run", "1"], text=True)
    JOURNAL.with_name("lock").unlink()
    for path in (JOURNAL, *JOURNAL.parents[:3]):
        path.chmod(0o500)

    def python(*arguments):
        unprivileged = ["setpriv", "--bounding-set=-all"] if os.getuid() == 0 else []
        return subprocess.run([*unprivileged, sys.executable, *arguments], capture_output=True, text=True, check=False)

    assert python("job.py", "replay", "1").stdout == python("job.py", "run", "1").stdout == first
    assert "is read-only" in python("job.py", "run", "2").stderr
    assert json.loads(python("-m", "convo", "runs", "show", "job", "--json").stdout)["status"] == "finished"
    assert command("runs", "list").returncode == 0 and not JOURNAL.with_name("lock").exists()
