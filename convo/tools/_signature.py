"""A function's parameters, as a JSON schema for the model and as a check on what the model sends back."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python

from convo.models._structured import describe

_EMPTY = inspect.Parameter.empty
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_LENIENT = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)


class BadArguments(Exception):
    """The model's arguments do not fit. The message is for the model."""


@dataclass(frozen=True)
class Parameter:
    name: str
    hint: Any
    default: Any
    positional_only: bool

    @property
    def required(self) -> bool:
        return self.default.is_required() if isinstance(self.default, FieldInfo) else self.default is _EMPTY

    @property
    def default_value(self) -> Any:
        field = self.default
        return field.get_default(call_default_factory=True) if isinstance(field, FieldInfo) else field

    @property
    def note(self) -> str | None:
        notes = get_args(self.hint)[1:] if get_origin(self.hint) is Annotated else ()
        described = (each.description if isinstance(each, FieldInfo) else each for each in (*notes, self._field))
        return next((text for text in described if isinstance(text, str)), None)

    @property
    def _field(self) -> FieldInfo | None:
        return self.default if isinstance(self.default, FieldInfo) else None

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        hint: Any = Any if self.hint is _EMPTY else self.hint
        if self._field and self._field.metadata:
            hint = Annotated[(hint, *self._field.metadata)]
        try:
            return TypeAdapter(hint, config=_LENIENT)
        except PydanticUserError:  # a model or dataclass has a config of its own
            return TypeAdapter(hint)

    def schema(self, documented: str | None = None) -> dict[str, Any]:
        try:
            schema = self.adapter.json_schema()
        except PydanticUserError:
            raise TypeError(
                f"A model cannot supply '{self.name}', whose type is {self.hint}. "
                "Use a JSON type or a pydantic model, or bind it with functools.partial."
            ) from None
        if not self.required:
            schema.update(_default(self.default_value))
        schema["description"] = self.note or documented or schema.get("description") or self.name
        return schema

    def convert(self, value: Any) -> Any:
        try:
            return self.adapter.validate_python(value)
        except ValidationError as error:
            if value is None and not self.required:
                return self.default_value
            problem = error
        if isinstance(value, str):  # small models quote lists and objects
            try:
                return self.adapter.validate_json(value)
            except ValidationError:
                pass
        raise BadArguments(f"{self.name}: {describe(problem)}")


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._inner = _innermost(function)
        try:
            declared = list(inspect.signature(function).parameters.values())
        except ValueError:  # some built-ins have none
            declared = [inspect.Parameter("arguments", inspect.Parameter.VAR_KEYWORD)]
        bound = function.keywords if isinstance(function, partial) else {}  # not for the model to change
        self._takes_any_name = any(each.kind is each.VAR_KEYWORD for each in declared)
        self._bound = set(bound)
        self._parameters = {
            each.name: Parameter(
                each.name, hint_of(each.annotation, function), each.default, each.kind is each.POSITIONAL_ONLY
            )
            for each in declared
            if each.kind not in _VARIADIC and each.name not in bound
        }

    @cached_property
    def _docstring(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(inspect.getdoc(self._inner) or "")

    @property
    def description(self) -> str:
        return (self._docstring.description or "").strip()

    @property
    def unannotated(self) -> list[str]:
        return [each.name for each in self._parameters.values() if each.hint is _EMPTY and each.required]

    def schema(self) -> dict[str, Any]:
        documented = {each.arg_name: each.description for each in self._docstring.params}
        properties, definitions = {}, {}
        for name, parameter in self._parameters.items():
            if parameter.hint is _EMPTY and not parameter.required:
                continue
            properties[name] = schema = parameter.schema(documented.get(name))
            definitions.update(schema.pop("$defs", {}))  # references start from the root of the whole schema
        required = [name for name, parameter in self._parameters.items() if parameter.required]
        whole = {"type": "object", "properties": properties, "required": required}
        return whole | {"$defs": definitions} if definitions else whole

    def bind(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments for a call, validated and coerced."""
        extra = {name: value for name, value in arguments.items() if name not in self._parameters}
        refused = [name for name in extra if name in self._bound or not self._takes_any_name]
        problems = [
            f"{name}: no such argument (there are: {', '.join(self._parameters) or 'none'})" for name in refused
        ]
        values = {}
        for name, parameter in self._parameters.items():
            try:
                if name in arguments:
                    values[name] = parameter.convert(arguments[name])
                elif parameter.required:
                    problems.append(f"{name}: this argument is required")
                elif parameter.positional_only or isinstance(parameter.default, FieldInfo):
                    values[name] = parameter.default_value
            except BadArguments as problem:
                problems.append(str(problem))
        if problems:
            raise BadArguments("; ".join(problems))
        return [values.pop(name) for name, each in self._parameters.items() if each.positional_only], values | extra


def _innermost(function: Any) -> Any:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return function


def hint_of(annotation: Any, function: Any) -> Any:
    """Resolve one annotation of `function`. An undefined name makes it `Any`, and leaves the others checked."""
    if annotation is _EMPTY:
        return _EMPTY
    function = _innermost(function)
    module = sys.modules.get(getattr(function, "__module__", ""))
    return resolve_annotation(annotation, getattr(function, "__globals__", vars(module) if module else {}), Any)


def resolve_annotation(annotation: Any, names: dict[str, Any], fallback: Any) -> Any:
    """The type that an annotation stands for, or `fallback` if it needs something that `names` lacks."""
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return get_type_hints(holder, names, include_extras=True)["hint"]
    except (NameError, SyntaxError, TypeError):
        return fallback


def _default(value: Any) -> dict[str, Any]:
    try:
        return {"default": to_jsonable_python(value)}
    except PydanticSerializationError:
        return {}
