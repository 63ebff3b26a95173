"""Runs one program until it finishes, through kills and outages, and holds it to the journal's rules."""

import logging
import random
import re
import warnings
from collections import Counter
from contextlib import contextmanager

from convo.journal import DriftError, InDoubtError, _manage
from convo.journal._durable import open_run, running
from convo.runtime._secrets import remember_secret
from generated_runs.programs import Generator
from generated_runs.world import KEY, Outage, World

MOST_ATTEMPTS = 40


class Violation(AssertionError):
    pass


class Oracle:
    """Knows what really happened and what the program was told, and nothing of how the journal matches them."""

    def __init__(self):
        self.problems = []
        self.ledger = {}  # by effect, the text of each result that it has given
        self.seen = {}  # by place in the program, the first value that it got
        self.sites = {}  # by the text of a result, the place that got it
        self.repeats_allowed = 0

    def happens(self, name, text, *, is_safe, stored):
        earlier = self.ledger.setdefault(name, [])
        if earlier and not name.startswith("twin"):
            if any(each in self.sites or any(each.encode() in line for line in stored) for each in earlier):
                self.problems.append(f"The finished effect {name} happened again.")
            elif not is_safe:
                self.repeats_allowed -= 1
                if self.repeats_allowed < 0:
                    self.problems.append(f"{name} was in doubt, and happened again although nobody said so.")
        earlier.append(text)

    def is_seen(self, site, value):
        first = self.seen.setdefault(site, value)
        if (value, repr(value)) != (first, repr(first)):  # the repr shows each type
            self.problems.append(f"{site} got {first!r}, and later {value!r}.")
        for text, name in re.findall(r"(<([\w.]+) \d+>)", repr(value)):
            is_its_own = " " in site or name == site  # a chat's tools and a ticket have other names
            if self.sites.setdefault(text, site) != site or not is_its_own or text not in self.ledger[name]:
                self.problems.append(f"{site} got {text}, which is another request's result.")

    def effects(self):
        return sum(map(len, self.ledger.values()))


class Trial:
    def __init__(self, seed):
        self.seed, self.chance = seed, random.Random(f"faults {seed}")
        self.program, self.oracle = Generator(seed).make(), Oracle()
        self.world = World(self.oracle)
        self.story, self.counts = [], Counter(programs=1)
        self.unrecorded_calls = 0

    def run(self):
        result, outages = self.run_to_the_end(), set(self.program.fallible)
        if result is None:
            return self.counts + Counter({"programs that stay refused": 1})
        lines, effects = list(self.world.disk.lines), self.oracle.effects()
        for replay_only in (False, True):
            again = self.attempt(down=outages, replay_only=replay_only)
            self.check(repr(again) == repr(result), f"The finished run gave {result!r}, and its replay {again!r}.")
            self.check(self.oracle.effects() == effects, "The replay of a finished run had an effect.")
            self.check(self.world.disk.lines == lines, "The replay of a finished run changed its journal.")
        self.check(not any(KEY.encode() in line for line in lines), "A key is in the journal.")
        if (cap := self.program.tokens) and (bills := self.world.bills):
            slack = (1 + self.unrecorded_calls) * max(bills)
            self.check(sum(bills) <= cap + slack, f"A budget of {cap} tokens was billed {bills}.")
        return self.counts + Counter(effects=effects)

    def run_to_the_end(self):
        chance, program, fatal = self.chance, self.program, set()
        troubled = chance.randint(1, 4)
        for number in range(MOST_ATTEMPTS):
            faults = {}
            if number < troubled:
                faults["down"] = {name for name in program.fallible if chance.random() < 0.2}
                faults["slow"] = {name for name in program.may_hang if chance.random() < 0.35}
                if chance.random() < 0.6:
                    faults["kill"] = chance.randrange(2 + 5 * len(program.fallible))
                    faults["cuts_power"] = chance.random() < 0.3
            outcome = self.attempt(**faults)
            if self.world.disk.is_dead:
                self.counts["kills"] += 1
            elif isinstance(outcome, InDoubtError):
                self.counts["doubts"] += 1
                self.oracle.repeats_allowed += 1
                self.world.disk.arm(None, cuts_power=False)
                _manage.answer(self.world.disk, "run", "retry", outcome.step)
            elif isinstance(outcome, DriftError) and (program.may_refuse or is_about_a_handler(outcome, faults)):
                self.counts["refusals"] += 1
            elif isinstance(outcome, Outage):
                self.counts["fatal outages"] += 1
                (name,) = outcome.args
                self.check(name not in fatal or name in self.world.down, f"{name} is back, but still ends the run.")
                fatal.add(name)
            else:
                self.check(not isinstance(outcome, Exception), f"The run cannot go on: {outcome!r}")
                return outcome
            fatal -= self.world.down - {*getattr(outcome, "args", ())}  # these may have failed anew
        self.check(isinstance(outcome, DriftError) and program.may_refuse, "The run never finishes.")
        return None

    def attempt(self, *, down=frozenset(), slow=frozenset(), kill=None, cuts_power=False, replay_only=False):
        """The program's result, or its error."""
        world, billed = self.world, len(self.world.bills)
        world.disk.arm(kill, cuts_power=cuts_power)
        world.begin_attempt(self.chance.random(), down=down, slow=slow)
        try:
            with running(open_run("run", world.disk, about={}, replay_only=replay_only)):
                outcome = self.program.run(world)
        except Exception as error:
            outcome = error
        if cuts_power:  # a model call is not synced before it is made, so the budget may not learn of it
            self.unrecorded_calls += len(world.bills) - billed
        self.counts["attempts"] += 1
        self.story.append(
            f"down {sorted(down)}, slow {sorted(slow)}, kill {kill}, power {cuts_power}: {outcome!r:.300}"
        )
        self.check(not self.oracle.problems, " ".join(self.oracle.problems))
        return outcome

    def check(self, holds, problem):
        if not holds:
            story = "".join(f"\n  {line}" for line in self.story)
            raise Violation(f"Seed {self.seed}: {problem}{story}\n  {self.program.body}")


def is_about_a_handler(error, faults):
    """A new setback may lead to a handler that is like the last but for its receiver. convo must not pick."""
    return "Customer.name is not the same" in str(error) and bool(faults.get("down") or faults.get("slow"))


@contextmanager
def quietly():
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def try_program(seed):
    """Counts of what was tried. Raises `Violation`."""
    remember_secret(KEY)
    with quietly():
        return Trial(seed).run()
