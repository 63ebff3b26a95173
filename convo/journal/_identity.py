"""What makes a `convo.step` the same step: its function, its receiver and its arguments, by value.

A step may change the objects that it is given, and a replayed step does not. So an object is not hashed whole. Each of
its attributes is a *fact*, and two kinds of change are allowed for:

- The journal notes which facts a step changed. Those may have any value that they are known to have had.
- A list, a dict or any other value that can change in place counts as it was when the run first met it.
"""

import sys
import threading
import types
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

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
from convo.runtime._effects import Step, StepCall

# By path, a hash of the value. "receiver>Order.customer>Customer.name" is a path, and "Customer.name" its attribute.
Facts = dict[str, str]

_RECEIVER = "receiver"
_DEEPEST_FACT = 3  # an object further in is one fact
_SHARED_STATE = (bool, list, dict, set)


class Identity(NamedTuple):
    """A step, as the journal knows it.

    Attributes:
        digest: Of the function and the arguments that are values.
        facts: About the receiver, the other arguments, and the variables that the function uses.
        opaque: By id, the class of each object among them about which nothing can be known.
        is_bare: Whether there is nothing but the function to know it by.
    """

    digest: str
    facts: Facts
    opaque: dict[int, str]
    is_bare: bool


class _FirstSight(NamedTuple):
    value: Any
    path: str
    fact: str
    opaque: dict[int, str]
    package: str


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
        self._began_as = history.began_as
        self._first_sights: dict[int, _FirstSight] = {}
        self._repeats: Counter[Hashable] = Counter()
        self._opaque: dict[Hashable, dict[int, str]] = {}  # those of the first step with each key
        self._sweep_at = 0
        self._lock = threading.Lock()
        changed = [pair for step in history.steps for pair in step.end.get("changed", {}).items()]
        self._known_values: dict[str, set[str | None]] = {attribute_of(path): set() for path, _ in changed}
        self._learn([*changed, *(pair for step in history.steps for pair in step.start.get("facts", {}).items())])

    def of(self, step: Step, call: StepCall) -> Identity:
        reader, facts = self._reader(call.package), Facts()
        function: Any = call.partial.func
        while not isinstance(function, types.FunctionType) and "__wrapped__" in getattr(function, "__dict__", ()):
            function = function.__wrapped__
        known_by: dict[str, Any] = {}
        if call.key is None and (receiver := receiver_of(function)) is not None:
            known_by[_RECEIVER] = receiver
        elif call.key is None and isinstance(function, types.FunctionType):
            known_by |= {f"variable>{name}": value for name, value in self._variables_of(function).items()}
        given = {
            f"argument {label}": value
            for label, value in [*enumerate(call.partial.args, 1), *call.partial.keywords.items()]
        }
        values = {path: value for path, value in given.items() if is_compared_by_value(value)}
        for path, value in (known_by | given).items():
            if path not in values:
                self._note(facts, reader, call.package, path, value)
        # A name or a key that the program gives stands in for the function's own.
        goes_by_its_own = call.key is None and (is_lambda(function) or not call.is_named)
        words = reader.words([step.name, name_of(function) * goes_by_its_own, call.key, sorted(given), values])
        return Identity(hashed(words, 16), facts, reader.opaque, is_bare=not (given or facts or call.key is not None))

    def changed_by(self, step: Step, call: StepCall, before: Facts) -> dict[str, str | None]:
        """The facts that differ now that the step has run."""
        changed = changes(before, self.of(step, call).facts)
        self._learn(changed.items())
        return changed

    def doubts_about(self, name: str, identity: Identity, key: Hashable) -> Iterator[str]:
        """Warnings for a step that is about to run, if it may be mistaken for another. `key` is what it is known by."""
        if not (identity.facts or identity.opaque):
            return
        repeats, earlier = self._repeats[key], self._opaque.setdefault(key, identity.opaque)
        self._repeats[key] += 1
        for kind in (kind for each, kind in identity.opaque.items() if each not in earlier or not identity.facts):
            yield (
                f"convo cannot tell one {kind} from another, so it knows the step {name!r} only by the rest of the "
                "call and by its order. If there are several, give the step a key= that says which it is."
            )
        if repeats.bit_count() == 1:  # now and then, since the values may be large
            used = (each for each in self._first_sights.copy().values() if identity.facts.get(each.path) == each.fact)
            for sight in (each for each in used if self._fact_now(each) != each.fact):
                yield (
                    f"convo knows the step {name!r} by {attribute_of(sight.path)} as it first was, but that has "
                    "changed in place since. If it says what the step does, pass it as an argument, or give a key=."
                )

    def lasting(self, facts: Facts) -> Facts:
        """The facts that must be as they were."""
        return {
            path: value
            for path, value in facts.items()
            if value not in self._known_values.get(attribute_of(path), ())
            and not any(part in self._ignored for part in path.split(">"))
        }

    def changed_in_place(self) -> dict[str, str]:
        """How each value that has changed in place began, by what it is now. A rerun may meet it as it is now."""
        now = ((each, self._fact_now(each)) for each in self._first_sights.copy().values())
        return {f"{attribute_of(each.path)}={fact}": each.fact for each, fact in now if fact != each.fact}

    def _fact_now(self, sight: _FirstSight) -> str:
        return hashed(self._reader(sight.package).words(sight.value))

    def _learn(self, facts: Iterable[tuple[str, str | None]]) -> None:
        for path, value in facts:
            self._known_values.get(attribute_of(path), set()).add(value)

    def _reader(self, package: str) -> Reader:
        return Reader(package, self._variables_of)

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
            return {
                name: function.__globals__[name] for name in globals_in(code) if name in function.__globals__
            } | variables
        return {name: value for name, value in variables.items() if (name, id(value)) not in self._surroundings}

    def _note(
        self, facts: Facts, reader: Reader, package: str, path: str, value: Any, around: tuple[int, ...] = ()
    ) -> None:
        if type(value) in SCALARS:
            facts[path] = hashed(reader.words(value))
        elif len(around) >= _DEEPEST_FACT or (attributes := reader.attributes(value)) is None:
            sight = self._first_sight(package, path, value)
            facts[path] = sight.fact
            reader.opaque |= sight.opaque
        elif id(value) not in around:
            for name, item in attributes.items():
                self._note(facts, reader, package, f"{path}>{type(value).__name__}.{name}", item, (*around, id(value)))

    def _first_sight(self, package: str, path: str, value: Any) -> _FirstSight:
        if (sight := self._first_sights.get(id(value))) is not None:
            return sight
        reader = self._reader(package)
        fact = hashed(reader.words(value))
        sight = _FirstSight(
            value, path, self._began_as.get(f"{attribute_of(path)}={fact}", fact), reader.opaque, package
        )
        if callable(value):  # a function's variables are read each time, as a loop may have set them anew
            return sight
        with self._lock:
            if len(self._first_sights) >= self._sweep_at:
                # Lists and dicts take no weak reference. A count of two is this dict's and the call's.
                self._first_sights = {
                    key: each for key, each in self._first_sights.items() if sys.getrefcount(each.value) > 2
                }
                self._sweep_at = 2 * len(self._first_sights) + 2
            return self._first_sights.setdefault(id(value), sight)


def changes(before: Facts, after: Facts) -> dict[str, str | None]:
    return {path: after.get(path) for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


def leaves_nothing_of_the_receiver(before: Facts, changed: Iterable[str]) -> bool:
    about = {path for path in before if path.startswith(_RECEIVER)}
    return bool(about) and about <= set(changed)


def attribute_of(path: str) -> str:
    return path.rpartition(">")[2]
