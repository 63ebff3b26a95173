"""What all the sections of a team file have in common."""

import difflib
from collections.abc import Collection
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from convo.models._config_text import require_variables
from convo.teams._document import shown
from convo.teams._source import Mistake

_AUTOGEN_NAMES = {
    "llm_config": "model",
    "filter_dict": "filter",
    "code_execution_config": "executor",
    "speaker_selection_method": "method",
    "max_consecutive_auto_reply": "max_auto_replies",
}

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Seconds = Annotated[float, Field(gt=0)]

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: [] if value is None else [value] if isinstance(value, str) else value)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())

    # The field that is meant when the section is written as one word, or as a list.
    _word_is: ClassVar[str | None] = None
    _list_is: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, written: Any) -> Any:
        if isinstance(written, str) and cls._word_is:
            return {cls._word_is: written}
        if isinstance(written, list) and cls._list_is:
            return {cls._list_is: written}
        if not isinstance(written, dict):
            return written
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in written:
            if name not in known:
                raise Mistake(f"there is no such field. {suggestion(name, known)}", name)
        return {name: value for name, value in written.items() if value is not None}


def suggestion(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(_AUTOGEN_NAMES.get(name, name).lower(), known, n=1, cutoff=0.7):
        return f"Did you mean '{shown(close[0])}'?"
    return f"The choices are: {', '.join(map(shown, known)) or 'none'}."


def with_variables(value: Any, *path: str | int) -> Any:
    """`value` with each `${NAME}` filled in. All of them must be set."""
    if isinstance(value, dict):
        return {name: with_variables(item, *path, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_variables(item, *path, index) for index, item in enumerate(value)]
    try:
        return require_variables(value)
    except ValueError as error:
        raise Mistake(str(error), *path) from None
