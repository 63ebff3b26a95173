"""What makes a `convo.step` the same step: its function, its receiver and its arguments, by value.

A step may change the objects that it is given, and a replayed step does not. So an object is known as a replay will see
it, one attribute or *fact* at a time:

- An attribute that a step has set counts as it was before.
- A list, a dict or any other value that can change in place counts as it was when a step first used it.

A resumed program may also load an object as the steps left it. So the journal notes what each changed one began as.
"""

import json
import sys
import threading
import types
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from convo.journal._by_value import (
    SCALARS,
    Attributes,
    Reader,
    globals_in,
    hashed,
    is_compared_by_value,
    is_lambda,
    name_of,
    receiver_of,
)
from convo.journal._format import History
from convo.runtime._effects import StepCall
from convo.runtime._messages import scalars

# By path, a hash of the value. "receiver>Order.customer>Customer.name" is a path, and "Customer.name" its attribute.
Facts = dict[str, str]

_DEEPEST_FACT = 3  # an object further in is one fact
_SHARED_STATE = (bool, list, dict, set)
_ABSENT = object()


@dataclass(slots=True)
class Identity:
    """A step, as the journal knows it.

    Attributes:
        digest: Of the function and the arguments that are values.
        facts: About the receiver, the other arguments, and the variables that the function uses.
        is_bare: Whether there is nothing but the function to know it by.
        unclear: By id, the class of each object among them that may not be told from another.
        opaque: The classes of those about which nothing is known, although the step depends on them directly.
        objects: Each object with its attributes, as they count.
        sights: The values that can change in place.
    """

    call: StepCall
    digest: str = ""
    facts: Facts = field(default_factory=dict)
    is_bare: bool = False
    unclear: dict[int, str] = field(default_factory=dict)
    opaque: list[str] = field(default_factory=list)
    objects: list[tuple[Any, Attributes]] = field(default_factory=list)
    sights: list["_FirstSight"] = field(default_factory=list)


@dataclass(slots=True)
class _FirstSight:
    """A value that can change in place."""

    value: Any
    attribute: str
    fact: str
    unclear: dict[int, str]
    package: str


@dataclass(slots=True)
class _Touched:
    """An object that steps have been given."""

    value: Any
    before: dict[str, Any] = field(default_factory=dict)  # its attributes, but for those steps
    left: dict[str, Any] = field(default_factory=dict)  # as the last of them left them
    steps_under_way: int = 0


Kept = TypeVar("Kept", _FirstSight, _Touched)


class _WhileInUse(dict[int, Kept]):
    """Notes on values, by id. A list takes no weak reference, so they hold their values until nothing else does."""

    _sweep_at = 0

    def add(self, note: Kept) -> Kept:
        if len(self) >= self._sweep_at:
            for key in [key for key, each in self.items() if sys.getrefcount(each.value) <= 2]:  # the note's, and this
                del self[key]
            self._sweep_at = 2 * len(self) + 2
        return self.setdefault(id(note.value), note)


def surroundings_of_caller() -> frozenset[tuple[str, int]]:
    """The flags and containers of the running functions. To a function defined in one, they are as good as globals."""
    frames: list[types.FrameType] = [sys._getframe(1)]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    variables = (pair for frame in frames if frame.f_code.co_cellvars for pair in frame.f_locals.items())
    return frozenset((name, id(value)) for name, value in variables if isinstance(value, _SHARED_STATE))


class Identities:
    """Identifies the steps of one run.

    Args:
        history: What the run has recorded so far.
        surroundings: From `surroundings_of_caller`, when the run was opened.
        ignored: Attributes and variables that do not count.
    """

    def __init__(self, history: History, surroundings: Collection[tuple[str, int]], ignored: Collection[str]) -> None:
        self._surroundings = surroundings
        self._ignored = ignored
        recorded = [step.start.get("facts", {}) for step in history.steps]
        as_recorded = {_said(*pair) for facts in recorded for pair in facts.items()}
        as_recorded |= {hashed(state) for facts in recorded for state in _states(facts).values()}
        # By what steps left of a value or an object, what it began as, wherever that is beyond doubt.
        self._began_as = {
            now: min(was) for now, was in history.began_as.items() if len(was) == 1 and now not in as_recorded
        }
        self._first_sights: _WhileInUse[_FirstSight] = _WhileInUse()
        self._touched: _WhileInUse[_Touched] = _WhileInUse()
        self._repeats: Counter[Hashable] = Counter()
        self._unclear: dict[Hashable, dict[int, str]] = {}  # those of the first step with each key
        self._lock = threading.RLock()

    def of(self, name: str, call: StepCall) -> Identity:
        identity, reader = Identity(call), self._reader(call.package)
        function, objects, values = _parts_of(call)
        with self._lock:
            self._note_all(identity, reader, objects)
            # A name or a key that the program gives stands in for the function's own.
            own_name = name_of(function) if call.key is None and (is_lambda(function) or not call.is_named) else ""
            identity.digest = hashed(reader.words([name, own_name, call.key, values]), 16)
            identity.unclear |= reader.opaque | reader.partly_known
            identity.opaque += [] if identity.facts else reader.opaque.values()
            if call.key is not None:  # its receiver does not count here, but may in a later step
                reader.attributes(receiver_of(function))
        identity.objects = list(reader.objects.values())
        identity.is_bare = not (values or identity.facts or call.key is not None)
        for path, state in _states(identity.facts).items():
            if (first := self._began_as.get(hashed(state))) is not None:
                others = {each: fact for each, fact in identity.facts.items() if each.rpartition(">")[0] != path}
                identity.facts = others | {f"{path}>{name}": fact for name, fact in json.loads(first).items()}
        return identity

    def counted(self, facts: Facts) -> Facts:
        return {path: fact for path, fact in facts.items() if not any(map(self._ignored.__contains__, path.split(">")))}

    @contextmanager
    def watching(self, identity: Identity) -> Iterator[None]:
        """Around a step as it runs, to see which attributes it sets."""
        with self._lock:
            touched = [self._touched.add(_Touched(value)) for value, _ in identity.objects]
            for each, (_, attributes) in zip(touched, identity.objects, strict=True):
                each.before, each.steps_under_way = attributes, each.steps_under_way + 1
        try:
            yield
        finally:
            reader = self._reader(identity.call.package, as_it_is=True)
            with self._lock:
                for each in touched:
                    is_function = isinstance(each.value, types.FunctionType)
                    each.left = (reader.variables if is_function else reader.attributes)(each.value) or {}
                    each.steps_under_way -= 1

    def changed_by(self, identity: Identity) -> dict[str, str]:
        """What each object that this step has changed began as."""
        if not (before := _states(identity.facts)):
            return {}
        after = Identity(identity.call)
        with self._lock:
            self._note_all(after, self._reader(identity.call.package, as_it_is=True), _parts_of(identity.call)[1])
        return {hashed(now): before[path] for path, now in _states(after.facts).items() if before.get(path, now) != now}

    def changed_in_place(self) -> dict[str, str]:
        """What each value that has changed in place began as."""
        with self._lock:
            now = [(each, self._fact_now(each)) for each in list(self._first_sights.values())]
        return {_said(each.attribute, fact): each.fact for each, fact in now if fact != each.fact}

    def doubts_about(self, name: str, identity: Identity, key: Hashable) -> Iterator[str]:
        """Warnings for a step that is about to run, if it may be mistaken for another. `key` is what it is known by."""
        if not (identity.sights or identity.unclear):
            return
        repeats, earlier = self._repeats[key], self._unclear.setdefault(key, identity.unclear)
        self._repeats[key] += 1
        for kind in (*identity.opaque, *(kind for each, kind in identity.unclear.items() if each not in earlier)):
            yield (
                f"convo cannot tell one {kind} from another, so it knows the step {name!r} only by the rest of the "
                "call and by its order. If there are several, give the step a key= that says which it is."
            )
        if repeats.bit_count() == 1:  # now and then, since the values may be large
            for sight in (each for each in identity.sights if self._fact_now(each) != each.fact):
                yield (
                    f"convo knows the step {name!r} by {sight.attribute} as it first was, but that has changed in "
                    "place since. If it says what the step does, pass it as an argument, or give the step a key=."
                )

    def _note_all(self, identity: Identity, reader: Reader, objects: dict[str, Any]) -> None:
        for path, value in objects.items():
            self._note(identity, reader, path, value, ())

    def _note(self, identity: Identity, reader: Reader, path: str, value: Any, around: tuple[int, ...]) -> None:
        if type(value) in SCALARS:
            identity.facts[path] = hashed(reader.words(value))
            return
        attributes = reader.variables(value) if path == "variable" else reader.attributes(value)
        if attributes is None or len(around) >= _DEEPEST_FACT:
            sight = self._first_sight(identity.call.package, attribute_of(path), value)
            identity.facts[path] = sight.fact
            identity.unclear |= sight.unclear
            identity.sights.append(sight)
            return
        is_a_librarys = id(value) in reader.opaque or id(value) in reader.partly_known
        if is_a_librarys and path.startswith("argument") and not around:  # which is more likely data than machinery
            attributes = _plain_attributes(value) | attributes
        if not attributes and id(value) in reader.opaque and "." not in path:
            identity.opaque.append(reader.opaque[id(value)])
        owner = "" if path == "variable" else f"{type(value).__name__}."
        for name, item in attributes.items() if id(value) not in around else ():
            self._note(identity, reader, f"{path}>{owner}{name}", item, (*around, id(value)))

    def _but_for_steps(self, value: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        """The attributes as they would be had no step run. One that the program has set since is as it is."""
        if (touched := self._touched.get(id(value))) is None:
            return attributes
        if touched.steps_under_way:
            return touched.before
        set_since = {
            name: item for name, item in attributes.items() if not _is_same(item, touched.left.get(name, _ABSENT))
        }
        return touched.before | set_since

    def _variables_of(self, function: types.FunctionType) -> dict[str, Any]:
        """A lambda is a call written in place, so all that it uses counts. A function's globals do not."""
        code = function.__code__
        if not (is_lambda(function) or "<locals>" in code.co_qualname):
            return {}
        names, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
        variables = dict(zip(reversed(names), reversed(defaults), strict=False)) | (function.__kwdefaults__ or {})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet set
                variables[name] = cell.cell_contents
        if is_lambda(function):
            module = function.__globals__
            return {name: module[name] for name in globals_in(code) if name in module} | variables
        return {name: value for name, value in variables.items() if (name, id(value)) not in self._surroundings}

    def _first_sight(self, package: str, attribute: str, value: Any) -> _FirstSight:
        if (sight := self._first_sights.get(id(value))) is not None:
            return sight
        reader = self._reader(package)
        fact = hashed(reader.words(value))
        fact = self._began_as.get(_said(attribute, fact), fact)
        sight = _FirstSight(value, attribute, fact, reader.opaque | reader.partly_known, package)
        return sight if callable(value) else self._first_sights.add(sight)  # a loop may set a function's variables anew

    def _fact_now(self, sight: _FirstSight) -> str:
        return hashed(self._reader(sight.package, as_it_is=True).words(sight.value))

    def _reader(self, package: str, *, as_it_is: bool = False) -> Reader:
        return Reader(
            package, self._variables_of, (lambda _, attributes: attributes) if as_it_is else self._but_for_steps
        )


def _parts_of(call: StepCall) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The function; by path, what is known by its facts; and by path, what is known by its value."""
    function: Any = call.partial.func
    while not isinstance(function, types.FunctionType | types.MethodType) and "__wrapped__" in _dict_of(function):
        function = function.__wrapped__
    objects, values = {}, {}
    for label, value in (*enumerate(call.partial.args, 1), *call.partial.keywords.items()):
        path = f"argument {label}"
        if type(value) is types.MethodType and (receiver := receiver_of(value)) is not None:
            objects[path], values[path] = receiver, name_of(value)
        elif is_compared_by_value(value):
            values[path] = value
        else:
            objects[path], values[path] = value, type(value).__qualname__
    if call.key is None and (receiver := receiver_of(function)) is not None:
        objects["receiver"] = receiver
    elif call.key is None and isinstance(function, types.FunctionType):
        objects["variable"] = function
    return function, objects, values


def _dict_of(value: Any) -> Attributes:
    with suppress(Exception):
        return dict(vars(value))
    return {}


def _plain_attributes(value: Any) -> Attributes:
    return scalars({name: item for name, item in _dict_of(value).items() if not name.startswith("_")})


def _states(facts: Facts) -> dict[str, str]:
    """By the path of each object, its own facts as text."""
    groups: dict[str, Facts] = {}
    for path, fact in facts.items():
        owner, _, attribute = path.rpartition(">")
        groups.setdefault(owner, {})[attribute] = fact
    return {owner: json.dumps(group, sort_keys=True) for owner, group in groups.items() if owner}


def attribute_of(path: str) -> str:
    return path.rpartition(">")[2]


def _said(path: str, fact: str) -> str:
    return f"{attribute_of(path)}={fact}"


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (type(first) in SCALARS and type(first) is type(second) and first == second)
