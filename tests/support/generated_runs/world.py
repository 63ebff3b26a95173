"""All that a generated program touches: a ledger of real effects, a model, a disk, and a clock for its event loops."""

import asyncio
import collections
import datetime
import decimal
import enum
import itertools
import random
import selectors
import threading
import time
from dataclasses import dataclass
from types import SimpleNamespace

from convo.journal import JournalError
from convo.journal._format import Codec
from convo.runtime._drive import run_blocking

KEY = "sk-made-up-for-generated-runs"
MAX_TOKENS = 40

Point = collections.namedtuple("Point", "x y")


class Colour(enum.IntEnum):
    RED = 1


@dataclass
class Receipt:
    number: str
    amount: decimal.Decimal


# Each makes a result out of text that no other result has.
SHAPES = [
    str,
    lambda text: (text, Colour.RED),
    lambda text: Point(text, 1.5),
    lambda text: {datetime.date(2026, 1, 2): [text], 3: frozenset([b"\xff"])},
    lambda text: collections.OrderedDict(a=text),
    lambda text: Receipt(text, decimal.Decimal("1.10")),
    lambda text: f"{text} with {KEY}",
]


class Outage(ConnectionError):
    pass


class Disk:
    """A store with one run, as encoded lines. It can be told at which line the process dies, or the power fails."""

    def __init__(self):
        self.lines = []
        self.arm(None, cuts_power=False)

    def arm(self, lines_left, *, cuts_power):
        self.is_dead, self._lines_left, self._cuts_power, self._synced = False, lines_left, cuts_power, len(self.lines)
        self._lock = threading.Lock()

    def read(self, name):
        return Codec().decode(self.lines, name) or None

    def open(self, name):
        self._codec = Codec()
        self.records = self._codec.decode(self.lines, name)
        return self

    def append(self, record):
        with self._lock:
            if self._lines_left == 0 and not self.is_dead:
                self.is_dead = True
                del self.lines[self._synced if self._cuts_power else len(self.lines) :]
            self.check_alive()
            self._lines_left = self._lines_left and self._lines_left - 1
            self.lines.append(self._codec.encode(record))

    async def sync(self):
        await run_blocking(self._sync)

    def _sync(self):
        with self._lock:
            self.check_alive()
            self._synced = len(self.lines)

    def close(self):
        pass

    def check_alive(self):
        """A dead process writes nothing and does nothing, so every way to do either ends here."""
        if self.is_dead:
            raise JournalError("Killed.")


class World:
    """Keeps the ledger, and tells the oracle of each effect and of each value that the program gets."""

    def __init__(self, oracle):
        self.oracle = oracle
        self.disk = Disk()
        self.bills = []
        self._numbers = itertools.count()

    def begin_attempt(self, seed, *, down, slow):
        self.schedule = random.Random(seed)
        self.down, self.slow = down, slow
        self.released = collections.defaultdict(threading.Event)

    def effect(self, name, *, is_safe=False, shape=None):
        self.disk.check_alive()
        if name in self.down:
            raise Outage(name)
        text = f"<{name} {next(self._numbers)}>"
        self.oracle.happens(name, text, is_safe=is_safe, stored=self.disk.lines)
        return (shape or SHAPES[sum(name.encode()) % len(SHAPES)])(text)

    async def effect_in_time(self, name, **options):
        value = self.effect(name, **options)
        await asyncio.sleep(3600 if name in self.slow else self.pause())
        return value

    def sees(self, site, value):
        if not self.disk.is_dead:
            self.oracle.is_seen(site, value)
        return value

    def pause(self):
        return self.schedule.choice([0, 0, 0.0002, 0.001])

    def shuffled(self, items):
        return self.schedule.sample(items, len(items))


class Model:
    """Calls the tools that its task names, and then answers. It bills a token a character, and each choice in full."""

    def __init__(self, world, *, is_async):
        self.world, self.is_async = world, is_async

    def create(self, params):
        messages = params["messages"]
        name, _, tools = messages[1]["content"].partition("\n")[0].partition(" ")
        name = f"{name}.{sum(message['role'] == 'assistant' for message in messages)}"
        text = self.world.effect(name, is_safe=True, shape=str)
        usage = {
            "prompt_tokens": sum(len(message["content"] or "") for message in messages),
            "completion_tokens": MAX_TOKENS * params["n"],
        }
        self.world.bills.append(sum(usage.values()))
        calls = [{"function": {"name": "act", "arguments": f'{{"name": "{tool}"}}'}} for tool in tools.split()]
        message = {"content": text} | ({"tool_calls": calls} if calls and len(messages) == 2 else {})
        reply = SimpleNamespace(message=message, usage=usage)
        if self.is_async:
            return asyncio.sleep(3600 if name in self.world.slow else self.world.pause(), reply)
        time.sleep(self.world.pause())
        return reply

    def message_retrieval(self, reply):
        return [reply.message]

    def cost(self, reply):
        return 0

    def get_usage(self, reply):
        return reply.usage


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Its clock moves only when all is idle, and then at once. So a timeout is quick, and never fires by accident."""

    def __init__(self):
        self._now, self._threads = 0.0, set(threading.enumerate())
        selector = selectors.DefaultSelector()
        select, selector.select = selector.select, lambda seconds: self._select(select, seconds)
        super().__init__(selector)

    def time(self):
        return self._now

    def _select(self, select, seconds):
        if seconds != 0:
            for thread in set(threading.enumerate()) - self._threads:
                thread.join()
        if not (ready := select(0)) and seconds != 0:
            assert seconds is not None, "The program waits for something that will never happen."
            self._now += seconds
        return ready
