"""A function's parameters: those that a model supplies, with their schema and check, and those that are injected."""

import inspect
import re
from collections.abc import Callable, Collection
from functools import cached_property, partial
from itertools import count
from typing import Any, Literal

import docstring_parser

from convo.runtime._annotations import signature_of
from convo.runtime._context import ContextVariables
from convo.tools._hints import EMPTY, Scope, alternatives, innermost
from convo.tools._parameter import BadArguments, Parameter, undefined_name
from convo.tools.dependency_injection import BaseContext, ChatContext, _Dependency

__all__ = ["BadArguments", "Signature"]

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_REFERENCE = "#/$defs/"

# What fills an injected parameter: the agent's context variables, its chat, the parameter's own default, or a function.
Source = Literal["context", "chat", "default"] | Callable[..., Any]


class Signature:
    """With `shares_context`, a parameter named `context_variables` is injected whatever its annotation."""

    def __init__(self, function: Callable[..., Any], *, shares_context: bool = False) -> None:
        self.function = function
        self._scope = Scope(function)
        try:
            declared = list(signature_of(function).parameters.values())
        except ValueError:  # some built-ins have none
            declared = [inspect.Parameter("arguments", inspect.Parameter.VAR_KEYWORD)]
        self._bound = set(function.keywords if isinstance(function, partial) else ())  # not for the model to change
        self._takes_any_name = any(each.kind is each.VAR_KEYWORD for each in declared)
        self.declared = {each.name: each for each in declared if each.kind not in _VARIADIC}
        for name in self._bound:
            self.declared.pop(name, None)
        self._hints = {name: self._scope.resolve(each.annotation) for name, each in self.declared.items()}
        self.injected: dict[str, Source] = {}
        self._parameters: dict[str, Parameter] = {}
        for name, hint in self._hints.items():
            if source := _source_of(self.declared[name], hint.outline, shares_context):
                self.injected[name] = source
            else:
                self._parameters[name] = Parameter(
                    name, hint.type, self.declared[name].default, self._scope.local_names
                )

    @cached_property
    def providers(self) -> dict[str, "Signature"]:
        """The function behind each `Depends`, by the name of the parameter that it fills."""
        functions = {name: source for name, source in self.injected.items() if callable(source)}
        for name in functions:
            if undefined := self._undefined_in_provider(name):
                raise undefined_name(name, undefined)
        return {name: Signature(function) for name, function in functions.items()}

    @cached_property
    def with_providers(self) -> list["Signature"]:
        """This signature, and those of the functions that it depends on, however indirectly."""
        return [self, *(each for provider in self.providers.values() for each in provider.with_providers)]

    @property
    def description(self) -> str:
        inner = innermost(self.function)
        text = self._docstring.description
        if not text and not inspect.isroutine(inner) and inspect.isfunction(call := type(inner).__call__):
            text = docstring_parser.parse(call.__doc__ or "").description
        return (text or "").strip()

    @property
    def unannotated(self) -> list[str]:
        return [each.name for each in self._parameters.values() if each.hint is EMPTY and each.required]

    def check_injection(self) -> None:
        """Raise `TypeError` if something that is hidden from the model could never be filled."""
        for signature in self.with_providers:
            for name, source in signature.injected.items():
                if source == "default" and signature.declared[name].default is EMPTY:
                    raise TypeError(f"Nothing fills '{name}'. Annotate it as Annotated[..., Depends(your_context)].")
            for name, parameter in signature._parameters.items():
                if parameter.required and name not in self._parameters:
                    raise TypeError(
                        f"A function given to Depends needs '{name}', which the tool does not take. "
                        "Add it to the tool's parameters, or give it a default."
                    )

    def check_names(self) -> None:
        """Raise `TypeError` for a local class that is out of reach, of which the tool would get a bare dict."""
        for name in self._parameters:
            if lost := next(filter(self._scope.is_lost, self._hints[name].undefined), None):
                raise undefined_name(name, lost)

    def schema(self) -> dict[str, Any]:
        documented = {each.arg_name: each.description for each in self._docstring.params}
        properties: dict[str, Any] = {}
        definitions: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if parameter.hint is not EMPTY or parameter.required:
                properties[name] = _move_definitions(parameter.schema(documented.get(name)), definitions)
        required = [name for name, parameter in self._parameters.items() if parameter.required]
        whole = {"type": "object", "properties": properties, "required": required}
        return whole | {"$defs": definitions} if definitions else whole

    def schema_before_edition_4(self) -> dict[str, Any]:
        """With its faults, since a stored run replays only if it asks what it asked before."""
        schema = self.schema()
        definitions: dict[str, Any] = {}
        for name, described in schema["properties"].items():
            made = schema["properties"][name] = self._parameters[name].schema_before_edition_4(described["description"])
            definitions |= made.pop("$defs", {})
        schema["required"] = [name for name, each in self._parameters.items() if each.was_required]
        return schema | {"$defs": definitions} if definitions else schema

    def without_injected(self, schema: dict[str, Any]) -> dict[str, Any]:
        """A schema that was written by hand, less any parameter that the model may not supply."""
        if self.injected.keys().isdisjoint(schema.get("properties", ())):
            return schema
        properties = {name: each for name, each in schema["properties"].items() if name not in self.injected}
        required = [name for name in schema.get("required", ()) if name not in self.injected]
        return schema | {"properties": properties, "required": required}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The model's arguments, coerced to their hints, with the defaults that Python would not supply."""
        extra = {name: value for name, value in arguments.items() if name not in self._parameters}
        refused = [name for name in extra if name in self._bound or name in self.injected or not self._takes_any_name]
        problems = [
            f"{name}: no such argument (there are: {', '.join(self._parameters) or 'none'})" for name in refused
        ]
        values: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            try:
                if name in arguments:
                    values[name] = parameter.convert(arguments[name], values)
                elif parameter.required:
                    problems.append(f"{name}: this argument is required")
                elif not problems:
                    values[name] = parameter.default_value(values)
            except BadArguments as problem:
                problems.append(str(problem))
        if problems:
            raise BadArguments("; ".join(problems))
        unsent = (name for name in values if name not in arguments)
        plain = {name for name in unsent if values[name] is self.declared[name].default}
        return {name: value for name, value in values.items() if name not in plain} | extra

    def bind(self, values: dict[str, Any]) -> Callable[[], Any]:
        """A call of the function with these values, each passed as its parameter demands."""
        named = dict(values)
        positional = (each for each in self.declared.values() if each.kind is each.POSITIONAL_ONLY)
        arguments = [named.pop(each.name, each.default) for each in positional]
        return partial(self.function, *arguments, **named)

    @cached_property
    def _docstring(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(inspect.getdoc(innermost(self.function)) or "")

    def _undefined_in_provider(self, name: str) -> str | None:
        """The type of an injected parameter may be undefined, but not a name in the call to `Depends`."""
        written = str(self.declared[name].annotation).partition("(")[2]
        return next((each for each in self._hints[name].undefined if each in re.findall(r"\w+", written)), None)


def _source_of(parameter: inspect.Parameter, hint: Any, shares_context: bool) -> Source | None:
    """What fills a parameter, or None if the model does."""
    allowed = list(alternatives(hint))
    marks = (parameter.default, *(note for _, notes in allowed for note in notes))
    if dependency := next((each for each in marks if isinstance(each, _Dependency)), None):
        return "chat" if dependency.provider is ChatContext else dependency.provider
    kinds = [kind for kind, _ in allowed]
    if parameter.name == "context_variables" and shares_context:
        return "context"
    by_type: dict[type, Source] = {ContextVariables: "context", ChatContext: "chat", BaseContext: "default"}
    bases = [base for kind in kinds if isinstance(kind, type) for base in kind.__mro__]
    return next((source for base, source in by_type.items() if base in bases), None)


def _move_definitions(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Move a parameter's `$defs` to those of the whole schema, where references start. A name in use gets a number."""
    own = schema.pop("$defs", {})
    renamed: dict[str, str] = {}
    # Renaming one definition changes those that refer to it, which may then clash in turn.
    while clashes := [
        name
        for name, each in own.items()
        if name not in renamed and name in definitions and definitions[name] != _with_references(each, renamed)
    ]:
        renamed[clashes[0]] = _unused(clashes[0], {*definitions, *own, *renamed.values()})
    definitions.update({renamed.get(name, name): _with_references(each, renamed) for name, each in own.items()})
    moved: dict[str, Any] = _with_references(schema, renamed)
    return moved


def _unused(name: str, taken: Collection[str]) -> str:
    return next(each for number in count(2) if (each := f"{name}{number}") not in taken)


def _with_references(node: Any, renamed: dict[str, str]) -> Any:
    if isinstance(node, dict):
        return {key: _with_references(each, renamed) for key, each in node.items()}
    if isinstance(node, list):
        return [_with_references(each, renamed) for each in node]
    if isinstance(node, str) and node.startswith(_REFERENCE):
        name = node.removeprefix(_REFERENCE)
        return _REFERENCE + renamed.get(name, name)
    return node
