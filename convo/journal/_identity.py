"""What makes a `convo.step` the same step: its function, its receiver and its arguments, by value.

A step may change the objects that it is given, and a replayed step does not. So an object is not hashed whole. Each of
its attributes is a *fact*, the journal notes which facts a step changed, and those may differ in a later run.
"""

import copyreg
import dataclasses
import enum
import hashlib
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from convo.journal._format import Node
from convo.journal._values import Unstorable, is_model, to_stored
from convo.runtime._secrets import redact

# By path, a hash of the value. "receiver>Order.customer>Customer.name" is a path, and "Customer.name" its attribute.
Facts = dict[str, str]
Surroundings = frozenset[tuple[str, int]]

_RECEIVER = "receiver"
_DEEPEST_OBJECT = 6
_MOST_KEYS = 50  # a larger dict is one fact
_SCALARS = (str, int, float, bytes, bool, type(None))
_NAMED = (type, types.FunctionType, types.ModuleType, types.MethodDescriptorType, types.WrapperDescriptorType)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


@dataclasses.dataclass(frozen=True, slots=True)
class Identity:
    """A step, as the journal knows it.

    Attributes:
        digest: Of the function and the arguments that are values.
        facts: About the receiver, the other arguments, and the variables that the function uses.
        opaque: The classes of those among them about which nothing can be known.
        is_bare: Whether there is nothing but the function to know it by.
    """

    digest: str
    facts: Facts
    opaque: list[str]
    is_bare: bool


def surroundings_of_caller() -> Surroundings:
    """The variables of the functions that are running. To a function defined in one, they are as good as globals."""
    frames: list[types.FrameType] = [sys._getframe(1)]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    in_functions = (frame for frame in frames if frame.f_code.co_cellvars)
    return frozenset((name, id(value)) for frame in in_functions for name, value in frame.f_locals.items())


def identify(call: "partial[Any]", name: str, key: Any, surroundings: Surroundings) -> Identity:
    """A `key` other than None stands in for the function, its receiver and its variables."""
    reader = _Reader(surroundings)
    function = reader.function(call.func) if key is None else reader.value(key)
    given = [*enumerate(call.args, 1), *sorted(call.keywords.items())]
    arguments = [f"{label}={reader.argument(f'argument {label}', value)}" for label, value in given]
    digest = _hash(repr([name, function, arguments]), 16)
    return Identity(digest, reader.facts, reader.opaque, is_bare=not (given or reader.facts or key is not None))


def changes(before: Facts, after: Facts) -> dict[str, str | None]:
    return {path: after.get(path) for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


def leaves_nothing_of_the_receiver(before: Facts, changed: Iterable[str]) -> bool:
    about = {path for path in before if path.startswith(_RECEIVER)}
    return bool(about) and about <= set(changed)


class ChangingFacts:
    """The attributes that a run's steps have changed, and the values that they are known to have had."""

    def __init__(self, steps: list[Node]) -> None:
        changed = [pair for step in steps for pair in step.end.get("changed", {}).items()]
        self._values: dict[str, set[str | None]] = {_attribute(path): set() for path, _ in changed}
        self.learn([*changed, *(pair for step in steps for pair in step.start.get("facts", {}).items())])

    def learn(self, facts: Iterable[tuple[str, str | None]]) -> None:
        for path, value in facts:
            self._values.get(_attribute(path), set()).add(value)

    def lasting(self, facts: Facts) -> Facts:
        """The facts that must be as they were."""
        return {path: value for path, value in facts.items() if value not in self._values.get(_attribute(path), ())}


def readable(path: str) -> str:
    holder, attribute = path.partition(">")[0], _attribute(path)
    return f"its {holder}" if attribute == path else f"{attribute} in its {holder}"


def _attribute(path: str) -> str:
    return path.rpartition(">")[2]


def _hash(text: str, size: int = 8) -> str:
    return hashlib.blake2b(redact(text).encode(errors="backslashreplace"), digest_size=size).hexdigest()


class _Reader:
    """Puts values into words that are equal for equal values, in any process."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.facts: Facts = {}
        self.opaque: list[str] = []
        self._surroundings = surroundings
        self._inside: list[int] = []
        self._depth = 0  # of objects inside objects
        self._by_state = 0  # more than 0 inside a value such as a DataFrame, all of whose parts count

    def function(self, function: Any) -> str:
        if (receiver := _receiver_of(function)) is not None:
            self._note(_RECEIVER, receiver, is_given=True)
        elif isinstance(function, types.FunctionType):
            for name, value in self._variables_of(function):
                self._note(f"variable {name}", value)
        return _name_of(function) + _text_of_lambda(function)

    def argument(self, path: str, value: Any) -> str:
        if _is_a_value(value):
            return self.value(value)
        self._note(path, value, is_given=True)
        return type(value).__qualname__

    def value(self, value: Any) -> str:
        if type(value) in _SCALARS:
            return hex(value) if type(value) is int else repr(value)
        if id(value) in self._inside:
            return "itself"
        self._inside.append(id(value))
        try:
            return f"{type(value).__qualname__}({self._contents(value)})"
        finally:
            self._inside.pop()

    def _variables_of(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        """A lambda is a call written in place, so all that it uses counts. A function's globals do not."""
        code, is_lambda = function.__code__, function.__name__ == "<lambda>"
        variables = dict(
            zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
        )
        variables |= function.__kwdefaults__ or {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet set
                variables[name] = cell.cell_contents
        if is_lambda:
            used = (name for each in _code_within(code) for name in each.co_names if name in function.__globals__)
            yield from ({name: function.__globals__[name] for name in used} | variables).items()
        elif "<locals>" in function.__qualname__ or not _is_from_a_library(function):
            yield from (pair for pair in variables.items() if (pair[0], id(pair[1])) not in self._surroundings)

    def _note(self, path: str, value: Any, *, is_given: bool = False) -> None:
        if id(value) in self._inside:
            return
        if type(value) is dict and len(value) <= _MOST_KEYS and all(type(key) is str for key in value):
            parts = {f"{path}[{_hash(key, 4)}]": item for key, item in value.items()}  # a key may be private too
            self._note_parts(value, parts)
        elif (attributes := self._attributes(value)) is not None:
            owner = type(value).__name__
            self._depth += 1
            self._note_parts(value, {f"{path}>{owner}.{name}": item for name, item in attributes.items()})
            self._depth -= 1
            if is_given and not attributes and _is_from_a_library(type(value)):
                self.opaque.append(f"{type(value).__module__}.{type(value).__qualname__}")
        else:
            self.facts[path] = _hash(self.value(value))

    def _note_parts(self, whole: Any, parts: dict[str, Any]) -> None:
        self._inside.append(id(whole))
        for path, item in parts.items():
            self._note(path, item)
        self._inside.pop()

    def _contents(self, value: Any) -> str:
        if (attributes := self._attributes(value)) is not None:
            self._depth += 1
            text = self._items(attributes)
            self._depth -= 1
            return text
        if isinstance(value, Mapping):
            return self._items(value)
        if isinstance(value, set | frozenset):
            return ",".join(sorted(map(self.value, value.copy())))
        if isinstance(value, list | tuple | deque):
            return ",".join(map(self.value, tuple(value)))
        if isinstance(value, partial):
            return self.value([value.func, value.args, value.keywords])
        if isinstance(value, (*_NAMED, *_METHODS)):
            return self._callable(value)
        return self._simple(value)

    def _items(self, mapping: Mapping[Any, Any]) -> str:
        return ",".join(sorted(f"{self.value(key)}:{self.value(item)}" for key, item in list(mapping.items())))

    def _callable(self, function: Any) -> str:
        is_inner = isinstance(function, types.FunctionType) and function.__qualname__.count("<")
        held = dict(self._variables_of(function)) if is_inner else _receiver_of(function)
        return f"{_name_of(function)}{_text_of_lambda(function)} {self.value(held)}"

    def _simple(self, value: Any) -> str:
        if isinstance(value, BaseException | enum.Enum):  # a replayed error has the same words, but not all else
            return str(value)
        with suppress(Unstorable):
            return repr(to_stored(value))
        self._by_state += 1
        try:
            state = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))(value)
            return self.value([list(part) if isinstance(part, Iterator) else part for part in state[1:]])
        except TypeError:  # which is how Python refuses to copy something
            return _plain_repr(value)
        finally:
            self._by_state -= 1

    def _attributes(self, value: Any) -> dict[str, Any] | None:
        """What an object is known by. None for a value that has no attributes to speak of, such as a list or a date."""
        if is_model(value):
            return dict(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {
                field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.compare
            }
        if isinstance(
            value, (*_SCALARS, *_NAMED, *_METHODS, partial, list, tuple, dict, set, BaseException, enum.Enum)
        ):
            return None
        kind = type(value)
        if not _is_from_a_library(kind) or isinstance(value, types.SimpleNamespace):
            return _state_of(value) if self._depth < _DEEPEST_OBJECT else {}
        if self._by_state or _is_a_value(value):
            return None
        # The insides of a library's connection or client are machinery, and differ from run to run.
        facts = {"name": name} if isinstance(name := _name_attribute(value), str) else {}
        if self._depth == 0 and (text := _plain_repr(value)):
            facts["repr"] = text
        if self._depth == 0 and kind.__module__.partition(".")[0] not in sys.stdlib_module_names:
            facts |= {name: item for name, item in _state_of(value).items() if not name.startswith("_")}
        return facts


def _is_a_value(value: Any) -> bool:
    """Whether Python compares it by value, or it is known by its name."""
    return any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1]) or isinstance(
        value, (*_SCALARS, *_NAMED, partial, BaseException, enum.Enum)
    )


def _is_from_a_library(kind: Any) -> bool:
    module = str(kind.__module__)
    package, file = module.partition(".")[0], str(getattr(sys.modules.get(module), "__file__", ""))
    return (
        package == "convo" or package in sys.stdlib_module_names or "site-packages" in file or "dist-packages" in file
    )


def _state_of(value: Any) -> dict[str, Any]:
    """Its `__dict__` and its slots."""
    try:
        state: Any = object.__getstate__(value)
    except TypeError:
        state = getattr(value, "__dict__", None)
    return {
        name: item
        for part in (state if isinstance(state, tuple) else [state])
        for name, item in (part or {}).copy().items()
    }


def _name_attribute(value: Any) -> Any:
    with suppress(Exception):  # a property may do anything
        return value.name
    return None


def _plain_repr(value: Any) -> str:
    return "" if " 0x" in (text := repr(value)) else text


def _receiver_of(function: Any) -> Any:
    """The object that a method is bound to, or a callable object itself. None for a plain function."""
    if isinstance(function, _NAMED):
        return None
    if not isinstance(function, _METHODS):
        return None if hasattr(function, "__wrapped__") else function  # such as what lru_cache returns
    receiver = function.__self__
    if isinstance(receiver, type | types.ModuleType):
        return None
    # Such as random.random, which is the method of a hidden generator.
    modules = (sys.modules.get(kind.__module__) for kind in type(receiver).__mro__)
    return None if any(getattr(module, function.__name__, None) is function for module in modules) else receiver


def _name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None) if isinstance(function, _METHODS) else None
    if owner is not None and not isinstance(owner, types.ModuleType):
        return f"{(owner if isinstance(owner, type) else type(owner)).__qualname__}.{function.__name__}"
    named = function if hasattr(function, "__name__") else type(function)
    return f"{getattr(named, '__module__', '')}:{getattr(named, '__qualname__', named.__name__)}"


def _text_of_lambda(function: Any) -> str:
    """The names and constants in a lambda, which has no name. Its bytecode would differ with Python's version."""
    if not isinstance(function, types.FunctionType) or function.__name__ != "<lambda>":
        return ""
    codes = list(_code_within(function.__code__))
    constants = [
        each for code in codes for each in code.co_consts if type(each) in (str, bytes, int, float, bool, tuple)
    ]
    return repr([[code.co_names for code in codes], constants])


def _code_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_within(constant)
