"""Calls that wait for room in a budget. Unless a test says otherwise, only being woken can end a wait."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from counting import spy

import convo
from cast import bot
from convo.runtime import _reservation
from convo.runtime._account import Account
from convo.runtime._drive import start_thread
from convo.runtime._errors import Cancelled
from convo.runtime._forecast import Forecast
from convo.testing import ScriptedModel

LIMIT = 10**6
PATIENCE = 20


@pytest.fixture(autouse=True)
def no_looks_unasked(monkeypatch):
    monkeypatch.setattr(_reservation, "_SECONDS_PER_WAITER", 3 * PATIENCE)


class Desk:
    """A model whose calls may each take a whole budget. The one that asks "hold" lasts until `release` is set."""

    def __init__(self):
        self.asked, self.release, self.in_flight, self.most_in_flight = [], threading.Event(), [], 0
        self.config, self.may_answer = ScriptedModel(self._reply).config, lambda: True

    def _reply(self, request):
        self.in_flight.append(text := request["messages"][-1]["content"])
        self.most_in_flight = max(self.most_in_flight, len(self.in_flight))
        self.asked.append(text)
        if text == "hold":
            assert self.release.wait(PATIENCE)
        until(self.may_answer)
        self.in_flight.remove(text)
        return "Done."

    def ask(self, text, method="generate_reply", max_tokens=LIMIT):
        agent = bot("helper", system_message="", llm_config=self.config | {"max_tokens": max_tokens})
        return getattr(agent, method)([{"role": "user", "content": str(text)}])

    def task(self, text, **options):
        return asyncio.ensure_future(self.ask(text, "a_generate_reply", **options))

    def hold(self):
        held = start_thread(lambda: self.ask("hold"))
        until(lambda: "hold" in self.asked)
        return held


@pytest.fixture
def desk():
    yield (desk := Desk())
    desk.release.set()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def waiting(budget):
    return len(budget._account.line.waiters)


async def until_waiting(budget, count):
    async with asyncio.timeout(PATIENCE):
        while waiting(budget) < count:
            await asyncio.sleep(0)


def outcomes(tasks):
    return asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), PATIENCE)


@pytest.mark.parametrize("in_threads", [False, True])
def test_waiters_go_in_order_and_each_looks_for_room_three_times_at_most(desk, in_threads, monkeypatch):
    async def main():
        calls = []
        for number in range(40):
            calls.append(asyncio.wrap_future(pool.submit(desk.ask, number)) if in_threads else desk.task(number))
            await until_waiting(budget, number + 1)
        desk.release.set()
        return await outcomes(calls)

    with convo.budget(tokens=LIMIT) as budget, ThreadPoolExecutor(40) as pool:
        desk.hold()
        looks = spy(monkeypatch, Account, "has_room")
        # A call that ended before the next waiter had looked would wake a second, and the two would race.
        desk.may_answer = lambda: waiting(budget) + len(desk.asked) == 41
        assert asyncio.run(main()) == ["Done."] * 40
    assert desk.asked[1:] == list(map(str, range(40))) and desk.most_in_flight == 1 and len(looks) <= 3 * 40


def test_tasks_and_threads_in_nested_budgets_all_get_their_turn(desk):
    async def in_tasks(name):
        with convo.budget(tokens=LIMIT):
            return await outcomes([desk.task(f"{name}{number}", max_tokens=LIMIT) for number in range(15)])

    with convo.budget(tokens=int(2.5 * LIMIT)) as outer, ThreadPoolExecutor(8) as pool:
        loops = [pool.submit(asyncio.run, in_tasks(name)) for name in "abc"]
        threads = [pool.submit(desk.ask, number) for number in range(30)]
        assert [each.result(PATIENCE) for each in loops] == [["Done."] * 15] * 3
        assert [each.result(PATIENCE) for each in threads] == ["Done."] * 30
    assert (outer.spent.calls, waiting(outer)) == (75, 0) and desk.most_in_flight <= 3


def test_waiters_are_refused_once_the_room_is_spent(desk):
    async def main():
        calls = [desk.task(number) for number in range(10)]
        await until_waiting(budget, 10)
        desk.release.set()
        return await outcomes(calls)

    with convo.budget(tokens=LIMIT, calls=3) as budget:
        desk.hold()
        results = asyncio.run(main())
    assert results[:2] == ["Done."] * 2 and {type(each) for each in results[2:]} == {convo.BudgetExceeded}


@pytest.mark.parametrize("is_woken_first", [False, True])
def test_a_cancelled_waiter_passes_its_turn_on(desk, is_woken_first):
    async def main():
        first, second = desk.task("first"), desk.task("second")
        await until_waiting(budget, 2)
        if is_woken_first:
            desk.release.set()
            held.result(PATIENCE)  # this holds up the loop, so the first cannot act on its turn
        first.cancel()
        await asyncio.wait([first])
        desk.release.set()
        await outcomes([second])

    with convo.budget(tokens=LIMIT) as budget:
        held = desk.hold()
        asyncio.run(main())
    assert (desk.asked, budget.spent.calls, waiting(budget)) == (["hold", "second"], 2, 0)


def test_a_thread_that_is_given_up_on_leaves_the_line(desk):
    with convo.budget(tokens=LIMIT) as budget:
        desk.hold()
        call = start_thread(lambda: desk.ask("late"), given_up := threading.Event())
        until(lambda: waiting(budget))
        given_up.set()
        assert isinstance(call.exception(PATIENCE), Cancelled) and not waiting(budget)


def test_a_wait_ends_with_the_time_of_any_budget_around_it(desk):
    with convo.budget(tokens=LIMIT):
        held = desk.hold()
        with convo.budget(seconds=0.1), pytest.raises(convo.BudgetExceeded, match="seconds"):
            desk.ask("late")
        assert not held.done()


def test_a_waiter_on_a_loop_that_is_held_up_does_not_keep_others_waiting(desk, monkeypatch):
    async def main():
        first = desk.task("task")
        await until_waiting(budget, 1)
        second = start_thread(lambda: desk.ask("thread"))
        await until_waiting(budget, 2)
        desk.release.set()
        second.result(PATIENCE)
        await outcomes([first])

    monkeypatch.setattr(_reservation, "_SECONDS_PER_WAITER", 0.02)
    with convo.budget(tokens=LIMIT) as budget:
        desk.hold()
        asyncio.run(main())
    assert desk.asked == ["hold", "thread", "task"]


def test_a_journal_has_each_call_in_flight_estimated_once_until_a_reply_changes_that(monkeypatch):
    def reply(request):
        if (text := request["messages"][-1]["content"]).isdigit():
            together.wait()
            assert release.wait(PATIENCE)
        return "word " * (900 if text == "long" else 1)

    def ask(text):
        return bot("helper", llm_config=model.llm_config).generate_reply([{"role": "user", "content": str(text)}])

    together, release, model = threading.Barrier(21, timeout=PATIENCE), threading.Event(), ScriptedModel(reply)
    with convo.durable("job"), convo.budget(tokens=LIMIT) as budget, ThreadPoolExecutor(20) as pool:
        ask("short")
        estimates = spy(monkeypatch, Forecast, "if_lost")
        calls = pool.map(ask, range(20))
        together.wait()
        count, before = len(estimates), budget._at_risk().tokens
        ask("long")
        after = budget._at_risk().tokens
        release.set()
        list(calls)
    assert count == 20 and after - before >= 20 * 899
