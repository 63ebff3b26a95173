"""Validates a team file, with errors that name the file, the line and the field, and never quote a value."""

import difflib
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from convo.models._config_text import require_variables
from convo.runtime._errors import ConfigError, ConvoError
from convo.runtime._secrets import redact
from convo.teams._document import ListWithLines, MappingWithLines, UnquotedScalar, safe_name

M = TypeVar("M", bound=BaseModel)

_PLAIN_MESSAGES = {
    "missing": "this field is required",
    "model_type": "this must be a mapping of fields, each as `name: value`",
    "dict_type": "this must be a mapping, with each item as `name: value`",
    "list_type": "this must be a list",
    "string_type": "this must be text. If it has ': ' or brackets, add quotes",
    "int_parsing": "this must be a whole number",
    "float_parsing": "this must be a number",
    "bool_parsing": "this must be true or false",
    "string_too_short": "this cannot be empty",
}

_AUTOGEN_NAMES = {
    "llm_config": "model",
    "filter_dict": "filter",
    "code_execution_config": "executor",
    "speaker_selection_method": "method",
    "max_consecutive_auto_reply": "max_auto_replies",
}


def _infer_types(value: Any) -> Any:
    """Read unquoted scalars as JSON would, for free-form values whose type no field declares."""
    if isinstance(value, dict):
        return {name: _infer_types(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_infer_types(item) for item in value]
    if isinstance(value, UnquotedScalar):
        with suppress(ValueError):
            return json.loads(value.lower() if value in ("True", "False") else value)
        return str(value)
    return value


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Seconds = Annotated[float, Field(gt=0)]

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Data = BeforeValidator(_infer_types)
OneOrMore = BeforeValidator(lambda value: [] if value is None else [value] if isinstance(value, str) else value)


class Mistake(ValueError):
    """Raised by a validator. `path` leads from what it validates to the field at fault."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.path = path


def _path_of(error: object) -> tuple[str | int, ...]:
    return error.path if isinstance(error, Mistake) else ()


@dataclass(frozen=True)
class Source:
    """A team file as it was read: its name, its folder, and its content with line numbers."""

    name: str
    folder: Path
    document: Any = field(repr=False)

    def validated(self, schema: type[M]) -> M:
        try:
            return schema.model_validate(self.document)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
        cause = first.get("ctx", {}).get("error")
        path = (*first["loc"], *_path_of(cause))
        problem = cause or _PLAIN_MESSAGES.get(first["type"]) or first["msg"].replace("Input should", "this must")
        raise ConfigError(self._message(path, problem))  # outside the handler, since pydantic's error has the input

    @contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Add the file, the line and the field at `path` to the message of an error raised inside the block."""
        try:
            yield
        except (ConvoError, ValueError, TypeError) as error:
            if not isinstance(self.document, MappingWithLines):  # the default team has no file to blame
                raise
            kind = type(error) if isinstance(error, ConvoError) else ConfigError
            raise kind(self._message((*path, *_path_of(error)), error)) from error.__cause__

    def _message(self, path: Sequence[str | int], problem: object) -> str:
        here, line, trail = self.document, 1, ""
        for step in path:
            if isinstance(here, MappingWithLines | ListWithLines) and step in here.lines:
                container: Any = here
                here, line = container[step], container.lines[step]
            elif not isinstance(here, MappingWithLines) or isinstance(step, int):
                continue  # the file has a short form here
            trail += f"[{step}]" if isinstance(step, int) else f".{safe_name(step)}"
        where = f"{self.name}, line {line}" + (f", {trail[1:]}" if trail else "")
        text = str(problem)
        return redact(f"{where}: {text}{'' if text.endswith(('.', '?')) else '.'}")


class Section(BaseModel):
    """The base class of a team file's sections. It expands short forms, and refuses unknown fields."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())

    # The field that is meant when the section is written as one word, or as a list.
    _field_for_word: ClassVar[str | None] = None
    _field_for_list: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _expand_and_check_names(cls, written: Any) -> Any:
        if isinstance(written, str) and cls._field_for_word:
            return {cls._field_for_word: written}
        if isinstance(written, list) and cls._field_for_list:
            return {cls._field_for_list: written}
        if not isinstance(written, dict):
            return written
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in written:
            if name not in known:
                raise Mistake(f"there is no such field. {suggestion(name, known)}", name)
        return {name: value for name, value in written.items() if value is not None}


def suggestion(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(_AUTOGEN_NAMES.get(name, name).lower(), known, n=1, cutoff=0.7):
        return f"Did you mean '{safe_name(close[0])}'?"
    return f"The choices are: {', '.join(map(safe_name, known)) or 'none'}."


def fill_variables(value: Any, *path: str | int) -> Any:
    """`value` with each `${NAME}` filled in. All of them must be set."""
    if isinstance(value, dict):
        return {name: fill_variables(item, *path, name) for name, item in value.items()}
    if isinstance(value, list):
        return [fill_variables(item, *path, index) for index, item in enumerate(value)]
    try:
        return require_variables(value)
    except ValueError as error:
        raise Mistake(str(error), *path) from None
