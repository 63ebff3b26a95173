"""A team file as it was written, for errors that name the file, the line and the field, and never a value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from convo.runtime._errors import ConfigError, ConvoError
from convo.runtime._secrets import redact
from convo.teams._document import Fields, Items, shown

M = TypeVar("M", bound=BaseModel)

_IN_OUR_WORDS = {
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


class Mistake(ValueError):
    """Raised by a validator. `path` leads from what it validates to the field at fault."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.path = path


def _path_of(error: object) -> tuple[str | int, ...]:
    return error.path if isinstance(error, Mistake) else ()


@dataclass(frozen=True)
class Source:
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
        problem = cause or _IN_OUR_WORDS.get(first["type"]) or first["msg"].replace("Input should", "this must")
        raise ConfigError(self._message(path, problem))  # outside the handler, since pydantic's error has the input

    @contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Blame this field for a refusal from inside the block."""
        try:
            yield
        except (ConvoError, ValueError, TypeError) as error:
            if not isinstance(self.document, Fields):  # the default team has no file to blame
                raise
            kind = type(error) if isinstance(error, ConvoError) else ConfigError
            raise kind(self._message((*path, *_path_of(error)), error)) from error.__cause__

    def _message(self, path: Sequence[str | int], problem: object) -> str:
        here, line, trail = self.document, 1, ""
        for step in path:
            if isinstance(here, Fields | Items) and step in here.lines:
                container: Any = here
                here, line = container[step], container.lines[step]
            elif not isinstance(here, Fields) or isinstance(step, int):
                continue  # the file has a short form here
            trail += f"[{step}]" if isinstance(step, int) else f".{shown(step)}"
        where = f"{self.name}, line {line}" + (f", {trail[1:]}" if trail else "")
        text = str(problem)
        return redact(f"{where}: {text}{'' if text.endswith(('.', '?')) else '.'}")
