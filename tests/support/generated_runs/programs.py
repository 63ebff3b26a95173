"""Programs made from a seed. A program is a tree, whose nodes run either in threads (`run`) or in tasks (`a_run`)."""

import asyncio
import datetime
import itertools
import queue
import random
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial

import convo
from generated_runs.world import MAX_TOKENS, Model, Outage, VirtualTimeLoop

TIMEOUT_SECONDS = 2  # of the virtual clock


class Outside:
    """How steps reach the world without being given it, as a real step reaches a bank."""

    world = None


def pay(name, details=None):
    return Outside.world.effect(name)


async def a_pay(name):
    return await Outside.world.effect_in_time(name)


def ticket():
    return Outside.world.effect("twin")


def pay_slowly(name):
    value = pay(name)
    Outside.world.released[name].wait(2)  # a run that stops lets this step finish first
    return value


class Customer:
    def __init__(self, name):
        self.name, self.balance = name, 0

    def bill(self, amount):
        self.balance += amount
        return pay(self.name)


class Bank:
    """One object for all of a program's jobs, which both its steps and the program change."""

    def __init__(self):
        self.log, self.results, self.calls = [], {}, 0

    def pay(self, name):
        self.log.append(name)
        self.calls += 1
        return pay(name)


@dataclass
class Step:
    name: str
    form: str

    def run(self, world):
        time.sleep(world.pause())
        return self.call(world)

    async def a_run(self, world):
        name = self.name
        if self.form != "lambda":  # which begins as a sync step, and so cannot wait to be cancelled as it was before
            await asyncio.sleep(world.pause())
        if self.form == "async":
            return world.sees(name, await convo.step(a_pay, name))
        if self.form == "lambda":
            return world.sees(name, await convo.step(lambda: a_pay(name)))
        return self.call(world)

    def call(self, world):
        name = self.name
        if self.form == "ticket":  # the same request in every job, and then one that depends on its result
            number = world.sees(f"{name} ticket", convo.step(ticket))
            return world.sees(name, convo.step(pay, name, number))
        if self.form == "method":
            return world.sees(name, convo.step(Customer(name).bill, 10))
        if self.form == "lambda":
            return world.sees(name, convo.step(lambda: pay(name)))
        if self.form == "shared":
            return world.bank.results.setdefault(name, world.sees(name, convo.step(world.bank.pay, name)))
        if self.form == "closure":

            def pay_this():
                return pay(name)

            return world.sees(name, convo.step(pay_this))
        return world.sees(name, convo.step(partial(pay, details={datetime.date(2026, 1, 1): {1, "a"}}), name))


@dataclass
class Chat:
    name: str
    tools: list
    padding: str
    choices: int
    is_twin: bool = False

    def run(self, world):
        time.sleep(world.pause())
        user, options = self.cast(world, is_async=False)
        return self.outcome(world, user.initiate_chat(**options))

    async def a_run(self, world):
        await asyncio.sleep(world.pause())
        user, options = self.cast(world, is_async=True)
        return self.outcome(world, await user.a_initiate_chat(**options))

    def cast(self, world, *, is_async):
        entry = {
            "model": "m",
            "model_client": Model(world, is_async=is_async),
            "max_tokens": MAX_TOKENS,
            "n": self.choices,
        }
        helper = convo.ConversableAgent("helper", "Help.", llm_config=entry, human_input_mode="NEVER")
        tools = {"act": lambda name: world.effect(name, shape=str)}
        user = convo.ConversableAgent("user", function_map=tools, human_input_mode="NEVER", parallel_tools=True)
        task = f"{' '.join(['twin' if self.is_twin else self.name, *self.tools])}\n{self.padding}"
        return user, {"recipient": helper, "message": task, "max_turns": 1 + bool(self.tools), "silent": True}

    def outcome(self, world, result):
        said = [message["content"] for message in result.chat_history[1:]]
        return [world.sees(f"{self.name} message {number}", text) for number, text in enumerate(said)]


@dataclass
class Sequence:
    parts: list

    def run(self, world):
        return [part.run(world) for part in self.parts]

    async def a_run(self, world):
        return [await part.a_run(world) for part in self.parts]


@dataclass
class Try:
    """After an outage it does something else; or it tells someone and gives up, in one of three ways."""

    body: object
    handler: Step
    then: str

    def run(self, world):
        try:
            return self.body.run(world)
        except Outage as outage:
            return self.handled(outage, self.handler.run(world))

    async def a_run(self, world):
        try:
            return await self.body.a_run(world)
        except Outage as outage:
            return self.handled(outage, await self.handler.a_run(world))

    def handled(self, outage, value):
        if self.then == "raise":
            raise outage
        if self.then == "another":
            raise Outage(*outage.args)
        if self.then == "wrap":
            raise Outage(*outage.args) from outage
        return ["caught", value]


@dataclass
class Timeout:
    """In a task, any step or call in `body` may hang. In a thread, `slow` always outlasts the wait."""

    body: object
    slow: str
    fallback: Step
    in_own_task: bool

    def run(self, world):
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(convo.step, pay_slowly, self.slow)
            try:
                return job.result(0.002)
            except TimeoutError:
                return ["timed out", self.fallback.run(world)]
            finally:
                world.released[self.slow].set()

    async def a_run(self, world):
        try:
            if self.in_own_task:
                return await asyncio.wait_for(self.body.a_run(world), TIMEOUT_SECONDS)
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await self.body.a_run(world)
        except TimeoutError:
            return ["timed out", await self.fallback.a_run(world)]


@dataclass
class Jobs:
    """In a pool of `size`, or each on its own. If `is_shuffled`, they start in any order, as from a set."""

    jobs: list
    size: int | None
    is_shuffled: bool

    def numbered(self, world):
        numbered = list(enumerate(self.jobs))
        return world.shuffled(numbered) if self.is_shuffled else numbered

    def run(self, world):
        if self.size:
            with ThreadPoolExecutor(self.size) as pool:
                futures = {number: pool.submit(job.run, world) for number, job in self.numbered(world)}
        else:
            futures = {number: Future() for number in range(len(self.jobs))}
            in_threads(
                partial(settle, futures[number], partial(job.run, world)) for number, job in self.numbered(world)
            )
        return [futures[number].result() for number in sorted(futures)]

    async def a_run(self, world):
        room = asyncio.Semaphore(self.size) if self.size else nullcontext()

        async def work(job):
            async with room:
                return await job.a_run(world)

        numbers, jobs = zip(*self.numbered(world), strict=True)
        results = dict(zip(numbers, await asyncio.gather(*map(work, jobs), return_exceptions=True), strict=True))
        return [unwrapped(results[number]) for number in sorted(results)]


@dataclass
class Workers:
    """Two workers take the items from a queue, so which of them gets which depends on the schedule."""

    items: list

    def queue(self):
        waiting, futures = queue.SimpleQueue(), [Future() for _ in self.items]
        for pair in zip(futures, self.items, strict=True):
            waiting.put(pair)
        return waiting, futures

    def run(self, world):
        waiting, futures = self.queue()

        def work():
            with suppress(queue.Empty):
                while pair := waiting.get_nowait():
                    settle(pair[0], partial(pair[1].run, world))

        in_threads([work, work])
        return [future.result() for future in futures]

    async def a_run(self, world):
        waiting, futures = self.queue()

        async def work():
            while not waiting.empty():
                future, item = waiting.get()
                try:
                    future.set_result(await item.a_run(world))
                except Exception as error:
                    future.set_exception(error)

        await asyncio.gather(work(), work())
        return [future.result() for future in futures]


@dataclass
class Race:
    """Tasks whose first failure cancels the rest. A later step depends on the order in which they ended."""

    jobs: list
    name: str

    async def a_run(self, world):
        order = []

        async def work(job):
            await job.a_run(world)
            order.append(job.name)

        try:
            async with asyncio.TaskGroup() as group:
                for job in self.jobs:
                    group.create_task(work(job))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from failures
        return order, world.sees(self.name, convo.step(pay, self.name, order))


@dataclass
class InTasks:
    body: object

    def run(self, world):
        with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
            return runner.run(self.body.a_run(world))


def settle(future, job):
    try:
        future.set_result(job())
    except Exception as error:
        future.set_exception(error)


def in_threads(functions):
    threads = [threading.Thread(target=function) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def unwrapped(result):
    if isinstance(result, BaseException):
        raise result
    return result


@dataclass
class Program:
    """`fallible` and `may_hang` name the effects that an attempt may find down, or slow.

    `may_refuse` marks the one case in which a resume may stop with drift: a sync step in a task that has
    been handed other work. It cannot wait to see who asks for what its task did.
    """

    body: Sequence = None
    tokens: int | None = None
    may_refuse: bool = False
    fallible: list = field(default_factory=list)
    may_hang: list = field(default_factory=list)

    def run(self, world):
        Outside.world, world.bank = world, Bank()
        with convo.budget(tokens=self.tokens) if self.tokens else nullcontext():
            return self.body.run(world)


class Generator:
    def __init__(self, seed):
        self.chance, self.program = random.Random(seed), Program()
        self.names = (f"e{number}" for number in itertools.count())

    def make(self):
        chance, program = self.chance, self.program
        program.tokens = chance.choice([None, None, None, chance.randrange(200, 2500)])
        kinds = [chance.random() < 0.6 for _ in range(chance.randint(1, 2))]
        phases = [InTasks(self.node(3, {"async"})) if in_tasks else self.node(2, set()) for in_tasks in kinds]
        program.body = Sequence(phases)
        return program

    def node(self, depth, inside):
        """`inside` has "async", "timeout", "waiting" if it must suspend, and "moving" if its job may differ."""
        chance = self.chance

        def children(*more):
            return [self.node(depth - 1, inside | set(more)) for _ in range(chance.randint(2, 3))]

        def leaves(*more):
            return [self.leaf(inside | set(more)) for _ in range(chance.randint(2, 4))]

        kinds = ["sequence", "try", "jobs", "jobs", "shuffled", "workers", "timeout", "race"]
        kind = chance.choice(kinds) if depth and chance.random() < 0.4 + depth / 4 else "leaf"
        if kind == "sequence":
            return Sequence(children())
        if kind == "try":
            return Try(
                self.node(depth - 1, inside),
                self.safe_step(),
                chance.choice(["go on", "go on", "go on", "raise", "wrap", "another"]),
            )
        if kind == "jobs":
            return Jobs(children(), chance.choice([None, 1, 2]), is_shuffled=False)
        if kind == "shuffled":
            return Jobs(leaves("moving"), None, is_shuffled=True)
        if kind == "workers":
            return Workers(leaves("moving"))
        if kind == "timeout" and "timeout" not in inside:
            body = self.node(depth - 1, inside | {"timeout"}) if "async" in inside else None
            return Timeout(body, next(self.names), self.safe_step(), in_own_task=chance.random() < 0.5)
        if kind == "race" and "async" in inside and not self.program.tokens:
            return Race(leaves("waiting"), next(self.names))
        return self.leaf(inside)

    def leaf(self, inside):
        chance, name = self.chance, next(self.names)
        if chance.random() < 0.4:
            is_twin = "moving" not in inside and chance.random() < 0.2
            tools = [] if is_twin else [next(self.names) for _ in range(chance.choice([0, 0, 1, 2]))]
            leaf = Chat(name, tools, chance.choice(["", "word " * 30, "汉字" * 150]), chance.choice([1, 1, 8]), is_twin)
            effects = waiting = [] if is_twin else [f"{name}.{turn}" for turn in range(1 + bool(tools))]
        else:
            forms = ["async", "lambda"] + ["method", "method", "partial", "shared", "closure"] * (
                "waiting" not in inside
            )
            leaf = Step(name, chance.choice(forms + ["ticket"] * (not inside & {"moving", "waiting"})))
            effects, waiting = [name], [name] * (leaf.form in ("async", "lambda"))
            self.program.may_refuse |= leaf.form != "async" and inside >= {"async", "moving"}
        self.program.fallible += effects
        self.program.may_hang += waiting * ("timeout" in inside)
        return leaf

    def safe_step(self):
        return Step(next(self.names), self.chance.choice(["method", "partial"]))
