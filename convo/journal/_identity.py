"""What makes a `convo.step` the same step: its function, its receiver and its arguments, by value.

A step may change the objects that it is given, and a replayed step does not. So an object is known as a replay will see
it, one attribute or *fact* at a time:

- An attribute that a step has set counts as it was before.
- A list, a dict or any other value that can change in place counts as it was when a step first used it.

A resumed program may also load an object as the steps left it. So the journal notes what each new value began as.
"""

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
        opaque: By id, the class of each object among them about which nothing can be known.
        is_mainly_opaque: Whether such an object is itself a receiver, an argument or a variable, or there are no facts.
    """

    call: StepCall
    digest: str = ""
    facts: Facts = field(default_factory=dict)
    is_bare: bool = False
    opaque: dict[int, str] = field(default_factory=dict)
    is_mainly_opaque: bool = False
    objects: list[tuple[Any, dict[str, Any]]] = field(default_factory=list)  # each with its attributes, as they count
    sights: list["_FirstSight"] = field(default_factory=list)


@dataclass(slots=True)
class _FirstSight:
    """A value that can change in place."""

    value: Any
    attribute: str
    fact: str
    opaque: dict[int, str]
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
        recorded = {_said(*pair) for step in history.steps for pair in step.start.get("facts", {}).items()}
        self._began_as = {now: [*was] for now, was in history.began_as.items() if len(was) == 1 and now not in recorded}
        self._first_sights: _WhileInUse[_FirstSight] = _WhileInUse()
        self._touched: _WhileInUse[_Touched] = _WhileInUse()
        self._repeats: Counter[Hashable] = Counter()
        self._opaque: dict[Hashable, dict[int, str]] = {}  # those of the first step with each key
        self._lock = threading.RLock()

    def of(self, name: str, call: StepCall) -> Identity:
        with self._lock:
            identity = self._identify(name, call, as_it_is=False)
        found = ((path, self._began_as.get(_said(path, fact), [fact])[0]) for path, fact in identity.facts.items())
        identity.facts = {path: fact for path, fact in found if fact is not None}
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
            reader = self._reader(identity.call.package)
            with self._lock:
                for each in touched:
                    each.left, each.steps_under_way = (
                        self._attributes(reader, each.value) or {},
                        each.steps_under_way - 1,
                    )

    def changed_by(self, identity: Identity) -> dict[str, str | None]:
        """What each attribute that this step has set began as."""
        with self._lock:
            now = self._identify("", identity.call, as_it_is=True).facts if identity.objects else {}
        return {
            _said(path, fact): identity.facts.get(path)
            for path, fact in now.items()
            if fact != identity.facts.get(path)
        }

    def changed_in_place(self) -> dict[str, str | None]:
        """What each value that has changed in place began as."""
        with self._lock:
            now = [(each, self._fact_now(each)) for each in self._first_sights.values()]
        return {
            _said(each.attribute, fact): self._began_as.get(_said(each.attribute, each.fact), [each.fact])[0]
            for each, fact in now
            if fact != each.fact
        }

    def doubts_about(self, name: str, identity: Identity, key: Hashable) -> Iterator[str]:
        """Warnings for a step that is about to run, if it may be mistaken for another. `key` is what it is known by."""
        if not (identity.sights or identity.opaque):
            return
        repeats, earlier = self._repeats[key], self._opaque.setdefault(key, identity.opaque)
        self._repeats[key] += 1
        for kind in (
            kind for each, kind in identity.opaque.items() if identity.is_mainly_opaque or each not in earlier
        ):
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

    def _identify(self, name: str, call: StepCall, *, as_it_is: bool) -> Identity:
        identity, reader = Identity(call), self._reader(call.package)
        function: Any = call.partial.func
        while not isinstance(function, types.FunctionType) and "__wrapped__" in getattr(function, "__dict__", ()):
            function = function.__wrapped__
        arguments = [*enumerate(call.partial.args, 1), *call.partial.keywords.items()]
        given = {f"argument {label}": value for label, value in arguments}
        values = {path: value for path, value in given.items() if is_compared_by_value(value)}
        objects = {path: value for path, value in given.items() if path not in values}
        if call.key is None and (receiver := receiver_of(function)) is not None:
            objects["receiver"] = receiver
        elif call.key is None and isinstance(function, types.FunctionType):
            objects["variable"] = function
        for path, value in objects.items():
            self._note(identity, reader, path, value, (), as_it_is)
        # A name or a key that the program gives stands in for the function's own.
        own_name = name_of(function) if call.key is None and (is_lambda(function) or not call.is_named) else ""
        identity.digest = hashed(reader.words([name, own_name, call.key, sorted(given), values]), 16)
        identity.is_bare = not (given or identity.facts or call.key is not None)
        identity.opaque |= reader.opaque
        identity.is_mainly_opaque |= not identity.facts
        return identity

    def _note(
        self, identity: Identity, reader: Reader, path: str, value: Any, around: tuple[int, ...], as_it_is: bool
    ) -> None:
        if type(value) in SCALARS:
            identity.facts[path] = hashed(reader.words(value))
            return
        attributes = self._attributes(reader, value) if path == "variable" else reader.attributes(value)
        if attributes is None or len(around) >= _DEEPEST_FACT:
            sight = self._first_sight(identity.call.package, attribute_of(path), value)
            identity.facts[path] = sight.fact
            identity.opaque |= sight.opaque
            identity.sights.append(sight)
        elif id(value) in reader.opaque:
            identity.is_mainly_opaque |= "." not in path
        elif attributes and id(value) not in around:
            attributes = attributes if as_it_is else self._but_for_steps(value, attributes)
            identity.objects.append((value, attributes))
            owner = "" if path == "variable" else f"{type(value).__name__}."
            for name, item in attributes.items():
                self._note(identity, reader, f"{path}>{owner}{name}", item, (*around, id(value)), as_it_is)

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

    def _attributes(self, reader: Reader, value: Any) -> dict[str, Any] | None:
        return self._variables_of(value) if isinstance(value, types.FunctionType) else reader.attributes(value)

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
        sight = _FirstSight(value, attribute, hashed(reader.words(value)), reader.opaque, package)
        return sight if callable(value) else self._first_sights.add(sight)  # a loop may set a function's variables anew

    def _fact_now(self, sight: _FirstSight) -> str:
        return hashed(self._reader(sight.package).words(sight.value))

    def _reader(self, package: str) -> Reader:
        return Reader(package, self._variables_of)


def attribute_of(path: str) -> str:
    return path.rpartition(">")[2]


def _said(path: str, fact: str) -> str:
    return f"{attribute_of(path)}={fact}"


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (type(first) in SCALARS and type(first) is type(second) and first == second)
