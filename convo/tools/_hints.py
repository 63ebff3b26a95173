"""Finds the types that a function's annotations stand for, when they are strings.

Under `from __future__ import annotations` all of them are, and Python keeps no record of the local names they use.
"""

import builtins
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, Optional, Union, get_args, get_origin, get_type_hints

from convo.runtime._annotations import annotations_of
from convo.runtime._context import ContextVariables
from convo.tools.dependency_injection import ChatContext, Depends

EMPTY: Any = inspect.Parameter.empty

_KEPT_NAMES = "_convo_local_names"
# These are understood even if the program imports them only under TYPE_CHECKING, or the model would be asked for them.
_ALWAYS_KNOWN = {"ChatContext": ChatContext, "ContextVariables": ContextVariables, "Depends": Depends}
_WRAPPERS = {"Annotated": Annotated, "Optional": Optional, "Union": Union}  # which may hold one of those


class Hint(NamedTuple):
    """A resolved annotation."""

    outline: Any  # with a placeholder for each undefined name
    undefined: tuple[str, ...] = ()

    @property
    def type(self) -> Any:
        return Any if self.undefined else self.outline


class _Undefined(type):
    """The type of a placeholder, which can be called, subscripted and dotted as the real thing might be."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls

    def __getitem__(cls, item: Any) -> Any:
        return cls

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _ALWAYS_KNOWN.get(name, cls)


class Scope:
    """The names that the annotations of a callable may use."""

    def __init__(self, function: Any) -> None:
        self._callable = innermost(function)
        self._function = annotated_function(function)
        module = sys.modules.get(getattr(self._callable, "__module__", ""))
        self._globals: dict[str, Any] = getattr(self._function, "__globals__", vars(module) if module else {})

    def resolve(self, annotation: Any) -> Hint:
        if annotation is EMPTY:
            return Hint(EMPTY)
        undefined: dict[str, Any] = {}
        while True:
            try:
                return Hint(_evaluate(annotation, self._globals, self.local_names | undefined), tuple(undefined))
            except NameError as error:
                if not error.name or error.name in undefined:
                    return Hint(Any, tuple(undefined))
                undefined[error.name] = _WRAPPERS.get(error.name) or _Undefined(error.name, (), {})
            except (AttributeError, SyntaxError, TypeError) as error:
                if "Depends(" in str(annotation):  # as `Any`, it would be the model's to fill
                    raise TypeError(f"An annotation with Depends cannot be evaluated: {error}") from None
                return Hint(Any, tuple(undefined))

    def is_lost(self, name: str) -> bool:
        """Whether an undefined `name` was local to a function around this one, rather than only for type checkers."""
        outermost = next((each for each in self._path() if inspect.isfunction(each)), None)
        if outermost is None or outermost is self._function:
            return False
        return any(name in code.co_varnames + code.co_cellvars for code in self._enclosing(outermost.__code__))

    @cached_property
    def local_names(self) -> dict[str, Any]:
        """Those of the functions and classes around it."""
        keep_local_names(self._callable)
        names = _closure(self._function) | getattr(self._function, _KEPT_NAMES, {})
        receiver = getattr(self._callable, "__self__", self._callable)
        for owner in (*self._path(), receiver if isinstance(receiver, type) else type(receiver)):
            for kind in reversed(owner.__mro__[:-1]) if isinstance(owner, type) and _is_users(owner) else ():
                names |= {name: each for name, each in vars(kind).items() if _is_type(each)}
                names.setdefault(kind.__name__, kind)
        outer = vars(builtins) | self._globals
        known = {name: kind for name, kind in _ALWAYS_KNOWN.items() if name not in outer}
        # A variable such as `date = "today"` does not hide the type of that name.
        return known | {name: each for name, each in names.items() if _is_type(each) or not _is_type(outer.get(name))}

    def _path(self) -> Iterator[Any]:
        """The classes in the function's qualified name, and then the first function."""
        names: Any = self._globals
        for part in getattr(self._function, "__qualname__", "").split("."):
            if (found := names.get(part)) is None:
                return
            yield inspect.unwrap(found) if callable(found) else getattr(found, "__func__", found)
            names = vars(found) if isinstance(found, type) else {}

    def _enclosing(self, code: CodeType) -> Iterator[CodeType]:
        if self._function.__qualname__.startswith(f"{code.co_qualname}."):
            yield code
            for inner in code.co_consts:
                yield from self._enclosing(inner) if isinstance(inner, CodeType) else ()


def keep_local_names(function: Any) -> None:
    """Leave on a nested function the local names that its annotations need, while the frames that hold them last."""
    function = annotated_function(function)
    if not inspect.isfunction(function) or "<locals>" not in function.__qualname__:
        return
    if not (annotations := annotations_of(function)):
        return
    mentioned = set(re.findall(r"\w+", str([*annotations.values()])))
    found: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        is_around = function.__qualname__.startswith(f"{frame.f_code.co_qualname}.")
        if is_around and frame.f_globals is function.__globals__:
            # Every type is kept, since the fields of one may name another.
            found = {name: each for name, each in frame.f_locals.items() if name in mentioned or _is_type(each)} | found
    if found:
        setattr(function, _KEPT_NAMES, found | getattr(function, _KEPT_NAMES, {}))


def innermost(function: Any) -> Any:
    """What is inside any partials and decorators."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return function


def alternatives(hint: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each type that a hint allows, with what `Annotated` attaches to it."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        yield from ((kind, notes + arguments[1:]) for kind, notes in alternatives(arguments[0]))
    elif origin in (Union, UnionType):
        for each in arguments:
            yield from alternatives(each)
    elif type(alias := origin or hint).__name__ == "TypeAliasType":  # of a `type` statement, or of typing_extensions
        with suppress(NameError):  # which is reported when the parameter is described
            yield from alternatives(alias.__value__)
    else:
        yield hint, ()


def hint_of(annotation: Any, function: Any) -> Any:
    """Resolve one annotation of `function`. An undefined name makes it `Any`, and leaves the others checked."""
    return Scope(function).resolve(annotation).type


def resolve_annotation(annotation: Any, names: dict[str, Any], fallback: Any) -> Any:
    """The type that an annotation stands for, or `fallback` if it needs something that `names` lacks."""
    try:
        return _evaluate(annotation, names, {})
    except (NameError, SyntaxError, TypeError):
        return fallback


def _evaluate(annotation: Any, global_names: dict[str, Any], local_names: dict[str, Any]) -> Any:
    # With local names of its own, typing does not reuse what `Optional["Item"]` meant in another module.
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    return get_type_hints(holder, global_names, local_names, include_extras=True)["hint"]


def annotated_function(function: Any) -> Any:
    """The plain function whose annotations a callable's signature shows."""
    function = innermost(function)
    if not inspect.isroutine(function):
        function = innermost(function.__init__ if isinstance(function, type) else type(function).__call__)  # type: ignore[misc]
    return getattr(function, "__func__", function)


def _closure(function: Any) -> dict[str, Any]:
    names = {}
    if inspect.isfunction(function):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                names[name] = cell.cell_contents
    return names


def _is_type(value: Any) -> bool:
    return isinstance(value, type) or get_origin(value) is not None


def _is_users(kind: type) -> bool:
    return kind.__module__ != "builtins"
