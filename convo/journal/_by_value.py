"""Puts any value into words that are equal for equal values, in any process. The words are for hashing only."""

import copyreg
import dataclasses
import dis
import enum
import hashlib
import os
import re
import sys
import types
from collections import ChainMap, UserDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from convo.journal._values import Unstorable, is_model, to_stored
from convo.runtime._secrets import redact

Attributes = dict[str, Any]

SCALARS = (str, int, float, bytes, bool, type(None))

_NAMED = (type, types.FunctionType, types.ModuleType, types.MethodDescriptorType, types.WrapperDescriptorType)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_CONTAINERS = (list, tuple, deque, set, frozenset, dict, ChainMap, UserDict, types.MappingProxyType)
_VALUES = (*SCALARS, *_NAMED, *_METHODS, partial, BaseException, enum.Enum)
_DEEPEST = 40
_LONGEST_WORDS = 200
# What a library's object is known by, if it has them. Its other insides are machinery, and differ from run to run.
_LOCATORS = ("name", "id", "path", "base_url", "url", "full_url", "host")
_MACHINERY = ("asyncio", "_asyncio", "socket", "ssl", "subprocess")  # whose reprs tell of their state
_ADDRESS = re.compile(r" 0x| id='\d+'")


class _Plain:
    """An instance of a larger class holds state outside its attributes."""


def hashed(words: str, size: int = 8) -> str:
    return hashlib.blake2b(redact(words).encode(errors="backslashreplace"), digest_size=size).hexdigest()


def is_compared_by_value(value: Any) -> bool:
    """Or by name, as a function is."""
    return issubclass(type(value), _VALUES) or any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


class Reader:
    """Reads the values of one call, each of them once. It never raises: what cannot be read is opaque.

    Args:
        own_package: The package of the program, which may be installed like any library.
        variables_of: Gives the variables that count for a function.
        adjust: Gives an object's attributes as they count, from those that it has.

    Attributes:
        opaque: By id, the class of each object that was met about which nothing can be known.
        partly_known: The same for a library's objects, of which only a little counts.
        objects: Each object that was read, with its attributes.
    """

    def __init__(
        self,
        own_package: str,
        variables_of: Callable[[types.FunctionType], Attributes],
        adjust: Callable[[Any, Attributes], Attributes],
    ) -> None:
        self.opaque: dict[int, str] = {}
        self.partly_known: dict[int, str] = {}
        self.objects: dict[int, tuple[Any, Attributes]] = {}
        self._own_package = own_package
        self._variables_of = variables_of
        self._adjust = adjust
        self._read: dict[int, tuple[Any, str]] = {}  # which holds each value, so that no other can take its id
        self._depth = 0
        self._is_inside_a_value = False  # such as a DataFrame, all of whose parts count

    def words(self, value: Any) -> str:
        if type(value) is bytes and len(value) > _LONGEST_WORDS:
            return hashlib.blake2b(value).hexdigest()
        if type(value) in SCALARS:
            return hex(value) if type(value) is int else repr(value)
        if id(value) not in self._read:
            if self._depth >= _DEEPEST:
                self.opaque[id(value)] = f"{type(value).__qualname__} nested over {_DEEPEST} deep"
                return "..."
            self._read[id(value)] = value, "itself"
            self._depth += 1
            try:
                text = f"{type(value).__qualname__}({self._contents(value)})"
            except Exception:  # reading runs the object's own code, which may do anything
                text = self._note_opaque(value)
            self._depth -= 1
            self._read[id(value)] = value, text if len(text) <= _LONGEST_WORDS else hashed(text, 16)
        return self._read[id(value)][1]

    def attributes(self, value: Any) -> Attributes | None:
        """What an object is known by. None for a value that has no attributes to speak of, such as a list or a date."""
        try:
            return self._counted(value, self._attributes(value))
        except Exception:
            self._note_opaque(value)
            return {}

    def variables(self, function: types.FunctionType) -> Attributes:
        return self._counted(function, self._variables_of(function)) or {}

    def _counted(self, value: Any, attributes: Attributes | None) -> Attributes | None:
        if attributes:
            attributes = self._adjust(value, attributes)
            self.objects[id(value)] = value, attributes
        return attributes

    def _attributes(self, value: Any) -> Attributes | None:
        if isinstance(value, (*_VALUES, *_CONTAINERS)):
            return None
        if is_model(value):
            return dict(value) | (value.__pydantic_private__ or {})
        if dataclasses.is_dataclass(value):
            left_out = {field.name for field in dataclasses.fields(value) if not field.compare}
            return {name: item for name, item in _state_of(value).items() if name not in left_out}
        if isinstance(value, types.SimpleNamespace):
            return _state_of(value)
        is_own = self.is_the_programs(type(value))
        compares = next(kind for kind in type(value).__mro__ if "__eq__" in vars(kind))
        if compares is not object and not self.is_the_programs(compares) and not _is_a_handle(value):
            return None  # a library keeps its value, perhaps where Python cannot see it
        if is_own:
            return self._own_attributes(value)
        return None if self._is_inside_a_value else self._library_attributes(value)

    def _own_attributes(self, value: Any) -> Attributes:
        bases = [kind for kind in type(value).__mro__[:-1] if not self.is_the_programs(kind)]
        engine = (vars(kind).get("__init__") for kind in bases if kind.__module__.startswith("convo."))
        engines = {name for each in engine if isinstance(each, types.FunctionType) for name in each.__code__.co_names}
        state = {name: item for name, item in _state_of(value).items() if name not in engines}
        has_hidden_state = any(kind.__basicsize__ > _Plain.__basicsize__ for kind in bases)
        return self._library_attributes(value) | state if engines or has_hidden_state else state

    def _library_attributes(self, value: Any) -> Attributes:
        kind = type(value)
        known = {name: text for name in _LOCATORS if (text := _locator(value, name))}
        if isinstance(value, os.PathLike):
            known["path"] = os.fspath(value)
        if not known and not kind.__module__.startswith(_MACHINERY) and not _ADDRESS.search(text := repr(value)):
            known["repr"] = text
        (self.partly_known if known else self.opaque)[id(value)] = f"{kind.__module__}.{kind.__qualname__}"
        return known

    def _note_opaque(self, value: Any) -> str:
        self.opaque[id(value)] = f"{type(value).__module__}.{type(value).__qualname__}"
        return type(value).__qualname__

    def is_the_programs(self, definition: Any) -> bool:
        """Whether a class or function is the program's own, and not a library's."""
        package = str(definition.__module__).partition(".")[0]
        if package == "convo" or package in sys.stdlib_module_names:
            return False
        file = str(getattr(sys.modules.get(definition.__module__), "__file__", ""))
        return package == self._own_package or not ("site-packages" in file or "dist-packages" in file)

    def _contents(self, value: Any) -> str:
        if (attributes := self.attributes(value)) is not None:
            return self._items(attributes)
        if isinstance(value, _CONTAINERS):
            own = _state_of(value) if type(value) not in _CONTAINERS and self.is_the_programs(type(value)) else {}
            return self._members(value) + self._items(own)
        if isinstance(value, partial):
            return self.words([value.func, value.args, value.keywords])
        if isinstance(value, (*_NAMED, *_METHODS)):
            held = self.variables(value) if isinstance(value, types.FunctionType) else receiver_of(value)
            return name_of(value) + self.words(held)
        if isinstance(value, BaseException | enum.Enum):  # a replayed error has the same words, but not all else
            return str(value)
        with suppress(Unstorable):
            return repr(to_stored(value))
        return self._state(value)

    def _members(self, container: Any) -> str:
        if isinstance(container, Mapping):
            return self._items(container)
        if not isinstance(container, set | frozenset):
            return ",".join(map(self.words, tuple(container)))
        # In an order of their own, since those that refer to each other read differently by which comes first.
        return ",".join(sorted(map(self.words, sorted(container, key=_scalar_state))))

    def _items(self, mapping: Mapping[Any, Any]) -> str:
        pairs = sorted(((self.words(key), item) for key, item in list(mapping.items())), key=lambda pair: pair[0])
        return ",".join(f"{key}:{self.words(item)}" for key, item in pairs)

    def _state(self, value: Any) -> str:
        """All that a copy of it would need."""
        was_inside, self._is_inside_a_value = self._is_inside_a_value, True
        try:
            state = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))(value)
            return self.words([list(part) if isinstance(part, Iterator) else part for part in state[1:]])
        finally:
            self._is_inside_a_value = was_inside


def receiver_of(function: Any) -> Any:
    """The object that a method is bound to, or a callable object itself. None for a plain function."""
    if isinstance(function, _NAMED):
        return None
    if not isinstance(function, _METHODS):
        return function
    receiver = function.__self__
    if isinstance(receiver, type | types.ModuleType):
        return None
    # Such as random.random, which is the method of a hidden generator.
    modules = (sys.modules.get(kind.__module__) for kind in type(receiver).__mro__)
    return None if any(getattr(module, function.__name__, None) is function for module in modules) else receiver


def name_of(function: Any) -> str:
    """A lambda has none, and goes by the names and constants in it. Its bytecode would differ with Python's version."""
    if is_lambda(function):
        codes = list(_code_within(function.__code__))
        constants = [each for code in codes for each in code.co_consts if type(each) in (*SCALARS[:-1], tuple)]
        return repr([function.__module__, [code.co_names for code in codes], constants])
    owner = function.__self__ if isinstance(function, _METHODS) else None
    if owner is not None and not isinstance(owner, types.ModuleType):
        return f"{(owner if isinstance(owner, type) else type(owner)).__qualname__}.{function.__name__}"
    named = function if isinstance(function, (*_NAMED, *_METHODS)) else type(function)
    return f"{getattr(named, '__module__', '')}:{getattr(named, '__qualname__', named.__name__)}"


def is_lambda(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and function.__name__ == "<lambda>"


@lru_cache(maxsize=1024)
def globals_in(code: types.CodeType) -> list[str]:
    instructions = (each for inner in _code_within(code) for each in dis.get_instructions(inner))
    return [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]


def _code_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_within(constant)


def _state_of(value: Any) -> dict[str, Any]:
    """Its `__dict__` and its slots."""
    try:
        state: Any = object.__getstate__(value)
    except TypeError:
        state = getattr(value, "__dict__", None)
    parts = filter(None, state if isinstance(state, tuple) else [state])
    return {name: item for part in parts for name, item in part.copy().items()}


def _scalar_state(value: Any) -> str:
    state = {} if type(value) in SCALARS else _state_of(value)
    return repr(sorted((name, repr(item)) for name, item in state.items() if type(item) in SCALARS))


def _is_a_handle(value: Any) -> bool:
    """It compares by contents, but those are in a file or on a server, or it only records its calls."""
    return isinstance(value, Mapping) or type(value).__module__ == "unittest.mock"


def _locator(value: Any, name: str) -> str:
    with suppress(Exception):  # a property may do anything
        found = getattr(value, name)
        return "" if found is None or callable(found) or _ADDRESS.search(text := str(found)) else text
    return ""
