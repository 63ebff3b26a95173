"""Which steps are the same step, and what a step can give back."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import multiprocessing
import operator
import os
import pathlib
import random
import shelve
import sqlite3
import time
import urllib.request
import uuid
import warnings
import weakref
import zoneinfo
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx2
import numpy as np
import pandas as pd
import pydantic
import pytest

import convo
from cast import KEY
from convo.journal import DriftError, InDoubtError, JournalError
from convo.journal._by_value import Reader

JOURNAL = Path(".convo/runs/job/journal.jsonl")

pytestmark = pytest.mark.filterwarnings("error")


def note(text):
    with Path("effects").open("a") as file:
        print(text, file=file)
    return text


def effects():
    return Path("effects").read_text().split()


class Customer:
    def __init__(self, name):
        self._name, self.balance = name, 0

    def bill(self, amount=10):
        self.balance += amount
        return note(self._name)

    __call__ = bill


def logged(method):
    @functools.wraps(method)
    def wrapper(*arguments):
        return method(*arguments)

    return wrapper


class Decorated(Customer):
    bill = logged(Customer.bill)


class Money(decimal.Decimal):
    pass


class Slotted:
    __slots__ = ("name",)

    def __init__(self, name):
        self.name = name

    def bill(self):
        return note(self.name)


class Order:
    def __init__(self, **parts):
        self.parts = parts

    def ship(self):
        return self.parts["customers"][0].bill()


@dataclasses.dataclass
class Quiet:
    name: str = dataclasses.field(repr=False)


class QuietAndMore(Quiet):
    def __init__(self, more):
        self.name, self.more = "same", more


class Private(pydantic.BaseModel):
    _name: str

    def named(self, name):
        self._name = name
        return self


class Tagged(list):
    def __init__(self, name):
        self.name = name


class Decorator:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self):
        return self.__wrapped__()


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


def biller(row):
    def bill():
        return note(row["name"])

    return bill


def long_array(name):
    return np.array([0] * 2000 + [ord(name[0])] + [0] * 2000)  # whose repr leaves out the middle


WAYS_TO_NAME_SOMEONE = {
    "receiver": lambda name: convo.step(Customer(name).bill, 10),
    "callable object": lambda name: convo.step(Customer(name)),
    "partial": lambda name: convo.step(functools.partial(Customer(name).bill, amount=10)),
    "decorated method": lambda name: convo.step(Decorated(name).bill),
    "method as an argument": lambda name: convo.step(operator.call, Customer(name).bill),
    "state that a library keeps": lambda name: convo.step(
        lambda it: note({97: "ann", 98: "bob"}[it]), Money(ord(name[0]))
    ),
    "request": lambda name: convo.step(lambda it: note(it.selector[1:]), urllib.request.Request(f"http://host/{name}")),
    "slots": lambda name: convo.step(Slotted(name).bill),
    "deep in the receiver": lambda name: convo.step(Order(customers=[Slotted(name)]).ship),
    "argument": lambda name: convo.step(Customer.bill, Customer(name)),
    "field with no repr": lambda name: convo.step(lambda quiet: note(quiet.name), Quiet(name)),
    "secret field": lambda name: convo.step(lambda it: note(it.password.get_secret_value()), Login(password=name)),
    "attribute beside the fields": lambda name: convo.step(lambda it: note(it.more), QuietAndMore(name)),
    "private field": lambda name: convo.step(lambda it: note(it._name), Private().named(name)),
    "attribute of a list": lambda name: convo.step(lambda it: note(it.name), Tagged(name)),
    "decorator": lambda name: convo.step(Decorator(Customer(name).bill)),
    "client": lambda name: convo.step(
        lambda it: note(it.base_url.host), httpx2.Client(base_url=f"http://{name}", verify=False)
    ),
    "lambda": lambda name: convo.step(lambda: note(name)),
    "lambda's default": lambda name: convo.step(lambda name=name: note(name)),
    "lambda's global": lambda name: convo.step(eval("lambda: note(name)", {"name": name, "note": note})),
    "lambda's text": lambda name: convo.step({"ann": lambda: note("ann"), "bob": lambda: note("bob")}[name]),
    "closure": lambda name: convo.step(biller({"name": name})),
    "function as an argument": lambda name: convo.step(lambda call: call(), biller({"name": name})),
    "array": lambda name: convo.step(lambda array: note({97: "ann", 98: "bob"}[array.max()]), long_array(name)),
    "frame": lambda name: convo.step(
        lambda it: note(it.name[99]), pd.DataFrame({"name": [*"x" * 99, name, *"x" * 99]})
    ),
    "key": lambda name: convo.step(lambda: note(name), key=name),
}


@pytest.mark.parametrize("way", WAYS_TO_NAME_SOMEONE)
def test_a_result_goes_to_the_same_request_and_to_no_other(way):
    bill = WAYS_TO_NAME_SOMEONE[way]
    for _ in range(2):
        with convo.durable("job"):
            assert bill("ann") == "ann"
    with pytest.raises(DriftError), convo.durable("job"):
        bill("bob")
    with convo.durable("job"):
        assert [bill("ann"), bill("bob")] == effects() == ["ann", "bob"]


def test_drift_names_the_attribute_and_the_journal_holds_no_value_of_it():
    with convo.durable("job"):
        convo.step(Customer("ann").bill)
        convo.step(bool, Login(password="hunter2"))
    with (
        pytest.raises(DriftError, match=r"receiver > Customer\._name is not the same.*CONVO_IGNORE"),
        convo.durable("job"),
    ):
        convo.step(Customer("bob").bill)
    assert "hunter2" not in JOURNAL.read_text()


@pytest.mark.parametrize("balance", [0, 30], ids=["made anew", "loaded as the steps left it"])
def test_what_steps_changed_in_their_receiver_is_no_drift(balance):
    def program(customer, amounts):
        with convo.durable("job"):
            for amount in amounts:
                convo.step(customer.bill, amount)

    program(Customer("ann"), [10, 10, 10])
    for _ in range(2):
        again = Customer("ann")
        again.balance = balance
        program(again, [10, 10, 10, 5])
    assert effects() == ["ann"] * 4


@pytest.mark.parametrize(
    "later",
    [
        lambda customers: convo.step(lambda: len(customers)),
        lambda customers: convo.step(operator.call, customers[0].bill),
        lambda customers: convo.step(len, customers),
    ],
)
@pytest.mark.parametrize("key", [None, 1])
def test_an_object_that_a_step_changed_is_the_same_however_it_is_reached_later(later, key):
    for _ in range(2):
        customers = [Customer("ann"), Customer("bob")]
        with convo.durable("job"):
            for customer in customers:
                convo.step(customer.bill, key=key)
            later(customers)
    assert effects()[:2] == ["ann", "bob"] and effects().count("bob") == 1


def test_objects_that_steps_left_alike_are_each_known_again():
    def program(**to):
        with convo.durable("job"):
            for name in to:
                convo.step(App(name=name, to=to[name]).send)

    program(first="a", second="b")
    for _ in range(2):
        program(first="", second="", third="")
    assert Path("effects").read_text() == "a\nb\n\n"


@pytest.mark.filterwarnings("ignore:convo cannot tell")
def test_what_cannot_be_read_stops_nothing():
    for _ in range(2):
        app = App(log=[], settings=SimpleNamespace(lock=multiprocessing.Lock()), parent=weakref.proxy(App()))
        with convo.durable("job"), shelve.open("shelf") as app.shelf:
            convo.step(app.work, "a")
    assert effects() == ["a"]


def test_a_key_among_the_arguments_is_not_shown_in_the_journal():
    with convo.durable("job"):
        convo.step(
            functools.partial(dict, password="second-made-up-key-123456"), {"api_key": "first-made-up-key-123456"}
        )
    assert "made-up" not in JOURNAL.read_text().splitlines()[1]


def test_a_key_stands_in_for_a_receiver_that_differs_from_run_to_run():
    for session in ("monday", "tuesday"):
        with convo.durable("job"):
            assert convo.step(Customer(session).bill, key="invoice 7") == "monday"


def test_a_variable_from_before_the_run_counts_no_more_than_a_global():
    state = {"attempt": 0}

    def fetch():
        return state["attempt"]

    for state["attempt"] in (1, 2):
        with convo.durable("job"):
            assert convo.step(fetch) == 1


def test_equal_values_are_the_same_however_they_were_made():
    day = datetime.date(2026, 1, 1)
    for argument in ({day: {1, "a"}, 2: None}, {2: None, day: {"a", 1}}):
        with convo.durable("job"):
            convo.step(note, "once") and convo.step(len, argument)
    for other in ({str(day): {1, "a"}, 2: None}, {day: {1.0, "a"}, 2: None}):
        with pytest.raises(DriftError), convo.durable("job"):
            convo.step(note, "once") and convo.step(len, other)


def test_functions_of_the_standard_library_and_objects_that_contain_themselves():
    def program():
        looped = SimpleNamespace(items=[])
        looped.items += [looped, looped.items]
        calls = [(random.random,), (random.choice, "abc"), (datetime.datetime.now,), (id, looped), (Path().resolve,)]
        with convo.durable("job"):
            return [convo.step(*call) for call in calls]

    assert program() == program()


class App:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def greet(self):
        return self.name

    def send(self):
        sent, self.to = note(self.to), ""
        return sent

    def count(self, item):
        self.calls += 1
        time.sleep(0.001)
        return item

    def work(self, item):
        self.log.append(item)
        return note(item)


def test_lists_and_dicts_that_fill_up_as_the_program_goes_are_no_drift():
    def program(app, items):
        with convo.durable("job"):
            for item in items:
                app.results[item] = convo.step(app.work, item)
                app.log.append("done")

    app = App(log=[], results={})
    program(app, "ab")
    program(app, "abc")  # as a notebook does, with the object as it was left
    program(App(log=[], results={}), "abcd")
    assert effects() == list("abcd")


def test_an_attribute_that_the_program_sets_counts_although_the_step_clears_it():
    def program(order):
        mailer = App()
        with convo.durable("job"):
            for mailer.to in order:
                convo.step(mailer.send)

    program("ab")
    program("abc")
    with pytest.raises(DriftError, match=r"App\.to"):
        program("bac")
    assert effects() == list("abc")


def test_steps_that_count_on_one_object_at_once_replay():
    for _ in range(2):
        app = App(calls=0)
        with convo.durable("job"), ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda item: convo.step(app.count, item), range(20))) == list(range(20))  # noqa: B023
    assert app.calls == 0


def test_an_attribute_that_differs_from_run_to_run_can_be_ignored_after_the_fact(monkeypatch):
    def program(started, **options):
        with convo.durable("job", **options):
            return convo.step(App(log=[], started=started).work, "a")

    program(1)
    with pytest.raises(DriftError, match=r"ignore=\['App.started'\]"):
        program(2)
    assert program(2, ignore=["App.started"]) == "a"
    monkeypatch.setenv("CONVO_IGNORE", "App.other, App.started")
    assert program(3) == "a" and effects() == ["a"]


def test_a_handler_whose_receiver_has_changed_is_not_done_again():
    def program(started):
        with convo.durable("job"):
            try:
                convo.step(divmod, 1, 0)
            except ZeroDivisionError:
                convo.step(App(log=[], started=started).work, "refund")
                raise

    for started, error in ((1, ZeroDivisionError), (2, DriftError)):
        with pytest.raises(error):
            program(started)
    assert effects() == ["refund"]


def test_large_tangled_and_long_objects_are_read_once(monkeypatch):
    users = [App(log=[], number=number) for number in range(30)]
    for user in users:
        user.friends, user.best = users, users[0]
    chain = functools.reduce(lambda rest, number: Quiet(rest), range(2000), None)
    rows, reads, words = [{"n": number} for number in range(500)], [], Reader.words
    monkeypatch.setattr(Reader, "words", lambda reader, value: reads.append(1) or words(reader, value))
    with convo.durable("job"), warnings.catch_warnings(action="ignore"):
        convo.step(users[1].work, "a")
        convo.step(bool, chain)
        assert [convo.step(lambda: rows[index]["n"]) for index in range(500)] == list(range(500))  # noqa: B023
    assert len(reads) < 50_000


def test_steps_that_only_hidden_things_tell_apart_are_pointed_out():
    connections, batch = [sqlite3.connect(":memory:") for _ in range(2)], []
    with convo.durable("job"):
        convo.step(App(name="shop", connection=connections[0]).greet)
        with pytest.warns(UserWarning, match=r"cannot tell one sqlite3\.Connection from another"):
            convo.step(App(name="shop", connection=connections[1]).greet)
        with pytest.warns(UserWarning, match="by batch as it first was"):
            for batch[:] in ("a", "b"):
                convo.step(lambda: len(batch))
    for connection in connections:
        connection.close()


def test_a_name_outlasts_the_functions_own_and_an_attribute_is_no_global():
    for function, start in ((str.upper, 1), (str.lower, 2)):
        with convo.durable("job"):
            assert convo.step(function, "a", name="case") == "A"
            convo.step(eval("lambda: range(3).start", {"start": start}))


def test_a_receiver_that_cannot_be_told_from_another_is_pointed_out_at_once():
    connection = sqlite3.connect(":memory:")
    with convo.durable("job"):
        with pytest.warns(UserWarning, match=r"cannot tell one sqlite3\.Connection from another.*key="):
            convo.step(connection.commit)
        convo.step(connection.commit, key="orders")
    connection.close()


class Level(enum.IntFlag):
    LOW, HIGH = 1, 2


class Name(str):
    __slots__ = ()


class Rows(list):
    pass


@dataclasses.dataclass(frozen=True, slots=True)
class Receipt:
    amount: decimal.Decimal
    level: Level


class City(pydantic.BaseModel):
    name: str
    founded: datetime.date
    twin: "City | None" = None


Point = collections.namedtuple("Point", "x y")
VALUES = [
    *(None, True, 1, 1.0, float("inf"), 2j, "\ud800", b"\xff", bytearray(b"a"), range(1, 9, 2)),
    *((1, [2, (3,)]), {1}, frozenset([(1, 2)]), {1: "a", "1": "b", None: (), "$type": "tuple"}),
    *(Point(1, (2,)), Level.LOW | Level.HIGH, Name("ann"), Rows([1]), Receipt(decimal.Decimal("1.10"), Level.LOW)),
    City(name="a", founded="1900-01-01", twin=City(name="b", founded="1901-01-01")),
    *(collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.defaultdict(list, a=[1])),
    *(collections.deque([1], 3), fractions.Fraction(1, 3), uuid.UUID(int=7), Path("a/b"), pathlib.PurePosixPath("a")),
    *(datetime.timedelta(1, 2, 3), datetime.time(1, 2), datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)),
    datetime.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")),
]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_a_replayed_value_equals_the_first_with_its_type(value):
    for function in (lambda: value, pytest.fail):
        with convo.durable("job"):
            given = convo.step(function, name="value", key=1)
        assert (given, type(given), repr(given)) == (value, type(value), repr(value))


def test_a_number_too_long_to_print_and_a_class_that_a_function_defines():
    def program():
        class Size(enum.Enum):
            HUGE = "huge"

        with convo.durable("job"):
            return convo.step(lambda number: (number, Size.HUGE), 10**5000) == (10**5000, Size.HUGE)

    assert program() and program()


def test_a_value_that_can_be_kept_only_as_a_simpler_one_says_so_at_first():
    with pytest.warns(UserWarning, match="struct_time is given as a plain tuple"), convo.durable("job"):
        first = convo.step(time.gmtime)
    with convo.durable("job"):
        assert convo.step(time.gmtime) == first and type(first) is tuple


@pytest.mark.parametrize("value", [object(), [iter([])], (looped := [], looped.append(looped))], ids=range(3))
def test_a_value_that_cannot_be_stored_is_refused_and_its_step_is_not_repeated(value):
    with pytest.raises(TypeError, match="has run, but its result cannot be stored"), convo.durable("job"):
        convo.step(lambda: note("ran") and value, key=1)
    with pytest.raises(InDoubtError), convo.durable("job"):
        convo.step(lambda: note("ran"), key=1)
    assert effects() == ["ran"]


def test_a_key_in_a_result_is_not_stored_and_comes_back_if_the_process_has_it(monkeypatch):
    def program():
        with convo.durable("job"):
            return convo.step(lambda: [f"[key hidden] {os.environ['SOME_API_KEY']}", os.environb[b"SOME_API_KEY"]])

    monkeypatch.setenv("SOME_API_KEY", KEY)
    with pytest.warns(UserWarning, match="holds a key"):
        first = program()
    assert program() == first == [f"[key hidden] {KEY}", KEY.encode()] and KEY not in JOURNAL.read_text()
    monkeypatch.setenv("SOME_API_KEY", "another-made-up-key-123456")
    monkeypatch.setattr("convo.runtime._secrets._known", set())
    with pytest.raises(JournalError, match="holds a key"):
        program()


def test_an_option_that_only_ends_in_key_is_a_value_like_any_other(monkeypatch):
    def program(path):
        monkeypatch.setattr("sys.orig_argv", ["python", "job.py", "--s3-key", path])
        with convo.durable("job"):
            return convo.step(str, path)

    assert program("reports/2026/first.csv") == program("reports/2026/first.csv") == "reports/2026/first.csv"
    with pytest.raises(DriftError):
        program("reports/2026/second.csv")


class Refused(Exception):
    def __init__(self, status, *, retry):
        super().__init__(f"HTTP {status}")
        self.status, self.retry = status, retry


def fail_with(kind):
    raise {"own": Refused(404, retry=False), "key": KeyError("a"), "os": FileNotFoundError(2, "No such file", "a.txt")}[
        kind
    ]


@pytest.mark.parametrize("kind", ["own", "key", "os"])
def test_a_replayed_error_has_its_class_its_arguments_and_its_attributes(kind):
    def program():
        with convo.durable("job"), pytest.raises((Refused, KeyError, OSError)) as caught:
            convo.step(fail_with, kind)
        error = caught.value
        return (
            type(error),
            error.args,
            str(error),
            [getattr(error, name, None) for name in ("status", "errno", "filename")],
        )

    first, stored = program(), JOURNAL.read_bytes()
    assert program() == first and JOURNAL.read_bytes() == stored


def fail_twice():
    raise ExceptionGroup("Both failed.", [KeyError("a"), Refused(404, retry=False)])


def test_a_replayed_group_of_errors_has_its_members():
    for _ in range(2):
        with convo.durable("job"), pytest.raises(ExceptionGroup, match="Both failed") as caught:
            convo.step(fail_twice)
        assert [type(each) for each in caught.value.exceptions] == [KeyError, Refused]


@pytest.mark.parametrize(
    ("option", "value"), [("--stripe-key", "sk_made_up_0123456789"), ("--password", 'made-up "é" pass/word')]
)
def test_a_secret_on_the_command_line_is_not_stored(monkeypatch, option, value):
    monkeypatch.setattr("sys.orig_argv", ["python", "job.py", option, value])
    for _ in range(2):
        with convo.durable("job"), warnings.catch_warnings(action="ignore"):
            assert convo.step(str, value) == value
    assert "made" not in JOURNAL.read_text()


async def download(name):
    return note(name)


def scheduled(name):
    return asyncio.ensure_future(download(name))


def test_a_function_that_returns_something_to_await_is_awaited_as_outside_a_run():
    async def main():
        return [await convo.step(lambda: download("a")), await convo.step(scheduled, "b")]

    for _ in range(2):
        with convo.durable("job"):
            assert asyncio.run(main()) == effects() == ["a", "b"]


def test_work_that_was_scheduled_and_never_awaited_is_in_doubt():
    async def main(waits):
        waiting = convo.step(scheduled, "a")
        await asyncio.sleep(0)
        return await waiting if waits else None

    with warnings.catch_warnings(action="ignore"), convo.durable("job"):
        asyncio.run(main(waits=False))
    with pytest.raises(InDoubtError), convo.durable("job"):
        asyncio.run(main(waits=True))
    assert effects() == ["a"]
