"""Which failures and timeouts are replayed, and which are tried again."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from counting import spy

import convo
from cast import assistant, proxy
from convo.journal import InDoubtError, _manage, _order, _timeouts
from convo.journal._store import FileStore


@pytest.fixture
def world():
    """`ask` calls a model, which fails for the questions in `down`. `do` is a step. Both leave a line in `done`."""

    class World:
        def __init__(self):
            self.down, self.done = set(), []

        def reply(self, request):
            question = request["messages"][-1]["content"]
            return (
                ConnectionError(question) if question in self.down else self.done.append(question) or f"re:{question}"
            )

        def ask(self, question):
            return proxy().initiate_chat(assistant(self.reply), message=question, max_turns=1, silent=True).summary

        async def a_ask(self, question):
            return (await proxy().a_initiate_chat(assistant(self.reply), message=question, max_turns=1)).summary

        def do(self, what):
            convo.step(self.done.append, what, key=1)

    return World()


QUESTIONS = ["q0", "q1", "q2", "q3"]


def in_a_pool(world):
    with ThreadPoolExecutor(1) as pool:
        return [job.result() for job in [pool.submit(world.ask, question) for question in QUESTIONS]]


def in_tasks(world):
    async def main():
        answers = await asyncio.gather(*map(world.a_ask, QUESTIONS), return_exceptions=True)
        if any(isinstance(answer, Exception) for answer in answers):
            sys.exit("Some failed.")
        return answers

    return asyncio.run(main())


def in_a_task_group(world):
    async def main():
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(world.a_ask(question)) for question in QUESTIONS]
        return [task.result() for task in tasks]

    return asyncio.run(main())


def one_by_one(world):
    return [world.ask(question) for question in QUESTIONS]


def raise_again(error):
    raise error


def raise_another(error):
    raise RuntimeError("Gave up.")


def leave(error):
    sys.exit(1)


@pytest.mark.parametrize("give_up", [raise_again, raise_another, leave])
@pytest.mark.parametrize("work", [one_by_one, in_a_pool, in_a_task_group])
def test_a_run_that_told_someone_and_gave_up_goes_on_once_the_model_is_back(world, work, give_up):
    def program():
        with convo.durable("job"):
            try:
                return work(world)
            except Exception as error:
                world.do("told")
                give_up(error)

    world.down = {"q1", "q3"}
    for _ in range(2):
        with pytest.raises((Exception, SystemExit)):
            program()
    world.down = set()
    assert program() == program() == [f"re:{question}" for question in QUESTIONS]
    assert sorted(world.done) == [*QUESTIONS, "told"]


def test_failures_that_nothing_was_built_on_are_tried_again_however_the_run_ended(world):
    world.down = {"q1", "q3"}
    with pytest.raises(SystemExit), convo.durable("job"):
        in_tasks(world)
    world.down = set()
    with convo.durable("job"):
        assert in_tasks(world) == [f"re:{question}" for question in QUESTIONS]
    assert sorted(world.done) == QUESTIONS


def test_a_failure_that_led_to_a_fallback_stands_when_something_else_ends_the_run(world):
    def program():
        with convo.durable("job"):
            try:
                world.ask("plan A")
            except ConnectionError:
                world.do("plan B")
            return world.ask("last")

    world.down = {"plan A", "last"}
    with pytest.raises(ConnectionError):
        program()
    world.down = set()
    assert program() == "re:last" and world.done == ["plan B", "last"]


def test_a_finished_run_replays_its_last_failure(world):
    for world.down in ({"q0"}, set()):
        with convo.durable("job"), pytest.raises(ConnectionError):
            world.ask("q0")
    assert world.done == []


def count_failures(world, after_each=lambda question: None):
    answers = []
    with convo.durable("job"):
        for question in QUESTIONS:
            with suppress(ConnectionError):
                answers.append(world.ask(question))
            after_each(question)
        if len(answers) < len(QUESTIONS):
            raise RuntimeError("Some failed.")
    return answers


def test_where_the_cause_cannot_be_traced_failures_that_only_model_calls_followed_are_tried_again(world):
    world.down = {"q1", "q2"}
    with pytest.raises(RuntimeError):
        count_failures(world)
    world.down = set()
    assert count_failures(world) == count_failures(world) and world.done == ["q0", "q3", "q1", "q2"]


def test_a_failure_that_the_program_got_past_by_itself_stands_whatever_ends_the_run(world):
    world.down = {"q0"}
    for _ in range(2):
        with pytest.raises(FileNotFoundError), convo.durable("job"):
            with pytest.raises(ConnectionError):
                world.ask("q0")
            world.down = set()
            Path(world.ask("q0")).read_text()
    assert world.done == ["q0"]


def test_where_an_effect_followed_the_run_says_how_to_try_the_step_again(world, caplog):
    def log(question):
        convo.step(str, question)

    for world.down in ({"q1"}, set()):
        with pytest.raises(RuntimeError):
            count_failures(world, log)
    assert "failure of step 3" in caplog.text and "convo runs answer job --step N retry" in caplog.text
    _manage.answer(FileStore(), "job", "retry", 3)
    assert len(count_failures(world, log)) == 4 and world.done == ["q0", "q2", "q3", "q1"]


@pytest.mark.slow
def test_the_run_of_a_process_that_exits_with_an_error_goes_on():
    Path("job.py").write_text(
        "import os, sys, convo\n"
        "def pay(who):\n"
        "    def charge():\n"
        "        return who + os.environ['BANK']\n"
        "    return convo.step(charge)\n"
        "try:\n"
        "    print(pay('ann'), pay('bob'))\n"
        "except KeyError:\n"
        "    convo.step(print, 'told')\n"
        "    sys.exit(1)\n"
    )
    for bank, said in (({}, "told\n"), ({"BANK": "1"}, "ann1 bob1\n"), ({"BANK": "2"}, "ann1 bob1\n")):
        environment = os.environ | {"CONVO_RUN": "job"} | bank
        assert (
            subprocess.run(
                [sys.executable, "job.py"], env=environment, capture_output=True, text=True, check=False
            ).stdout
            == said
        )


async def hang():
    await asyncio.Event().wait()


async def with_timeout(work):
    async with asyncio.timeout(0.2):
        await work


@pytest.mark.parametrize("limited", [lambda work: asyncio.wait_for(work, 0.2), with_timeout])
@pytest.mark.parametrize("falls_back", [True, False])
def test_a_timeout_in_a_finished_run_happens_again(world, limited, falls_back):
    async def main():
        with pytest.raises(TimeoutError):
            await limited(convo.step(hang))
        if falls_back:
            world.do("fallback")

    for replay_only in (False, False, True):
        with convo.durable("job", replay_only=replay_only):
            asyncio.run(main())
    history = _manage.history_of(FileStore(), "job")
    assert world.done == ["fallback"] * falls_back and _manage.unanswered(history) == []


@pytest.mark.filterwarnings("ignore:convo cannot tell")
def test_a_step_whose_timeout_ended_the_run_or_is_gone_is_in_doubt(monkeypatch):
    monkeypatch.setattr(_order, "PATIENCE_SECONDS", 0)
    begun = asyncio.Event()

    async def begin():
        begun.set()
        await hang()

    async def give_up():
        task = asyncio.ensure_future(convo.step(begin))
        await begun.wait()
        await asyncio.wait_for(task, 0)

    with pytest.raises(TimeoutError), convo.durable("ended"):
        asyncio.run(give_up())
    begun = asyncio.Event()
    with convo.durable("finished"), pytest.raises(TimeoutError):
        asyncio.run(give_up())
    for name in ("ended", "finished"):

        async def wait():
            await asyncio.ensure_future(convo.step(begin))

        with pytest.raises(InDoubtError), convo.durable(name):
            asyncio.run(wait())


def test_a_timeout_that_is_gone_is_waited_for_once_and_not_for_each_step_of_its_chat(monkeypatch):
    async def main(gives_up):
        async def a_get_human_input(prompt):
            asked.set()
            return await hang() if gives_up else next(answers)

        asked, answers, user = asyncio.Event(), iter(["More.", "More.", "exit"]), proxy(human_input_mode="ALWAYS")
        user.a_get_human_input = a_get_human_input
        chat = asyncio.ensure_future(user.a_initiate_chat(assistant(lambda request: "Hi."), message="Go."))
        await asked.wait()
        return None if gives_up else await chat

    monkeypatch.setattr(_order, "PATIENCE_SECONDS", 0.05)
    with convo.durable("job"):
        asyncio.run(main(gives_up=True))
    waits = spy(monkeypatch, _timeouts, "_wait")
    with convo.durable("job"):
        assert asyncio.run(main(gives_up=False)).stop_reason == "human_exit"
    assert len([seconds for *_, seconds in waits if seconds > 0]) == 1 < len(waits)


def test_a_thread_that_the_program_did_not_wait_for_is_slow_again(world):
    def program():
        release = threading.Event()
        with convo.durable("job"), ThreadPoolExecutor() as pool:
            slow = pool.submit(convo.step, release.wait, key=1)
            with pytest.raises(TimeoutError):
                slow.result(0.1)
            world.do("fallback")
            release.set()
        return slow.result()

    assert program() and program() and world.done == ["fallback"]
