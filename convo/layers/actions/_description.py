"""Describes a function in Lagent's form, which `api_description` and `get_plugin_prompt` give."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from convo.runtime._annotations import signature_of

_TYPES = {
    "str": "STRING",
    "int": "NUMBER",
    "float": "FLOAT",
    "bool": "BOOLEAN",
    "dict": "OBJECT",
    **dict.fromkeys(("list", "tuple", "set", "sequence"), "Array"),
}
_TYPE_WORD = re.compile(rf"\b({'|'.join(_TYPES)})\b")
_RETURNS_SECTION = re.compile(r"^Returns:\n((?:[ \t]+.*\n?)+)", re.MULTILINE)
_NAMED_VALUE = re.compile(r"^[ \t*+-]*(\w+)(?: \((.*?)\))?: *(.*)", re.MULTILINE)


@dataclass(frozen=True)
class DescriptionOptions:
    """The options of `tool_api` that shape a description."""

    explode_return: bool = False
    returns_named_value: bool = False
    include_arguments: Iterable[str] | None = None
    exclude_arguments: Iterable[str] | None = None

    def shows(self, parameter: str) -> bool:
        if self.include_arguments is not None:
            return parameter in _names(self.include_arguments)
        return parameter not in _names(self.exclude_arguments or ())


def named_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = signature_of(function).parameters.values()
    return [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def type_name(annotation: Any) -> str | None:
    """Lagent's word for a type, which may be given as text. None for any other type."""
    found = _TYPE_WORD.search(str(get_args(annotation)[0] if _notes(annotation) else annotation).lower())
    return _TYPES[found[1]] if found else None


def describe(function: Callable[..., Any], options: DescriptionOptions) -> dict[str, Any]:
    import docstring_parser

    text = inspect.getdoc(function) or ""
    docstring = docstring_parser.parse(re.sub(r":\w+:`(.+?)`", r"\1", text))  # Lagent writes types as :class:`str`
    documented = {each.arg_name: each for each in docstring.params}
    shown = [each for each in named_parameters(function) if each.name != "self" and options.shows(each.name)]
    description = {
        "name": getattr(function, "__name__", type(function).__name__),
        "description": (docstring.description or "").strip(),
        "parameters": [_parameter(each, documented.get(each.name)) for each in shown],
        "required": [each.name for each in shown if each.default is each.empty],
    }
    if (options.explode_return or options.returns_named_value) and (section := _RETURNS_SECTION.search(text)):
        lines = section[1].partition("\n")[2] if options.explode_return else section[1]
        description["return_data"] = [
            {"name": name, "description": meaning} | ({"type": type_name(kind) or "STRING"} if kind else {})
            for name, kind, meaning in _NAMED_VALUE.findall(lines)
        ]
    return description


def _parameter(parameter: inspect.Parameter, documented: Any) -> dict[str, str]:
    kind = type_name(parameter.annotation) or type_name(getattr(documented, "type_name", "")) or "STRING"
    texts = (*_notes(parameter.annotation), getattr(documented, "description", None), "")
    return {"name": parameter.name, "type": kind, "description": next(each for each in texts if isinstance(each, str))}


def _notes(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()


def _names(given: Iterable[str]) -> Iterable[str]:
    return [given] if isinstance(given, str) else given
