"""One parameter that a model supplies: its JSON schema, its default, and the check on its value."""

import datetime
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin
from uuid import UUID

from pydantic import ConfigDict, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError, to_jsonable_python

from convo.models._structured import describe
from convo.runtime._plain_data import without_addresses
from convo.tools._hints import EMPTY
from convo.tools._results import in_stable_order
from convo.tools._typed_dicts import admit_typed_dicts
from convo.tools.dependency_injection import Field

_LENIENT = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)


class BadArguments(Exception):
    """The model's arguments do not fit. The message is for the model."""


class _StrictJson(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> dict[str, Any]:
        """Leave out a field's default of infinity or NaN, which would make the whole request invalid JSON."""
        made = super().default_schema(schema)
        return {key: each for key, each in made.items() if key != "default" or _json_entry(each)}


@dataclass(frozen=True)
class Parameter:
    name: str
    hint: Any
    declared_default: Any
    local_names: dict[str, Any] = field(default_factory=dict)  # for the strings in the fields of a local class

    @cached_property
    def default(self) -> Any:
        """A value, a pydantic field that has one, or `EMPTY`."""
        given = (self.declared_default, *(each for each in reversed(self._notes) if isinstance(each, FieldInfo)))
        real = (each for each in given if not (each.is_required() if isinstance(each, FieldInfo) else each is EMPTY))
        return next(real, EMPTY)

    @property
    def required(self) -> bool:
        return self.default is EMPTY

    def default_value(self, earlier: dict[str, Any]) -> Any:
        """`earlier` holds the arguments before this one, which a field's factory may read."""
        if isinstance(self.default, FieldInfo):
            return self.default.get_default(call_default_factory=True, validated_data=earlier)
        return self.default

    def schema(self, documented: str | None = None) -> dict[str, Any]:
        try:
            schema = self._adapter.json_schema(schema_generator=_StrictJson)
        except (PydanticUserError, PydanticSerializationError):
            raise TypeError(
                f"A model cannot supply '{self.name}', whose type is {without_addresses(str(self.hint))}. "
                "Use a JSON type or a pydantic model, or bind it with functools.partial or Depends."
            ) from None
        if not self.required:
            schema.update(self._default_entry())
        schema["description"] = self._description or documented or schema.get("description") or self.name
        return schema

    @property
    def was_required(self) -> bool:
        """Before edition 4, a default inside `Annotated` did not count."""
        return self._field.is_required() if self._field else self.declared_default is EMPTY

    def schema_before_edition_4(self, description: str) -> dict[str, Any]:
        schema = self._adapter.json_schema()
        if not self.was_required and not isinstance(default := self.default_value({}), Iterator):
            with suppress(PydanticSerializationError):
                schema["default"] = to_jsonable_python(default)
        return schema | {"description": description}

    def convert(self, value: Any, earlier: dict[str, Any]) -> Any:
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            if value is None and not self.required:
                return self.default_value(earlier)
            problem = error
        if isinstance(value, str):  # small models quote lists and objects
            try:
                return self._adapter.validate_json(value)
            except ValidationError:
                pass
        raise BadArguments(f"{self.name}: {describe(problem)}")

    @property
    def _notes(self) -> tuple[Any, ...]:
        return get_args(self.hint)[1:] if get_origin(self.hint) is Annotated else ()

    @property
    def _field(self) -> FieldInfo | None:
        return self.declared_default if isinstance(self.declared_default, FieldInfo) else None

    @property
    def _description(self) -> str | None:
        notes = (*self._notes, self._field)
        described = (each.description if isinstance(each, FieldInfo | Field) else each for each in notes)
        return next((text for text in described if isinstance(text, str)), None)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        hint: Any = Any if self.hint is EMPTY else self.hint
        if self._field and self._field.metadata:
            hint = Annotated[(hint, *self._field.metadata)]
        admit_typed_dicts(hint, self.local_names)
        try:
            adapter = TypeAdapter(hint, config=_LENIENT)
        except PydanticUserError:  # a model or dataclass has a config of its own
            adapter = TypeAdapter(hint)
        try:
            adapter.rebuild(_types_namespace=self.local_names)
        except PydanticUndefinedAnnotation as error:
            raise undefined_name(self.name, error.name) from None
        return adapter

    def _default_entry(self) -> dict[str, Any]:
        """The default, if JSON can hold it and every run would show the same, as a journal needs."""
        is_made = isinstance(self.default, FieldInfo) and self.default.default_factory is not None
        if is_made and self.default.default_factory_takes_validated_data:
            return {}
        value = self.default_value({})
        if isinstance(value, Iterator) or (is_made and isinstance(value, datetime.date | datetime.time | UUID)):
            return {}
        entry = _json_entry(value)
        return {} if is_made and entry != _json_entry(self.default_value({})) else entry


def undefined_name(parameter: str, name: str | None) -> TypeError:
    return TypeError(
        f"The annotation of '{parameter}' needs {name}, which cannot be found from here. "
        f"Define {name} at the top of the module, or make the Tool inside the function that defines it."
    )


def _json_entry(value: Any) -> dict[str, Any]:
    try:
        plain = to_jsonable_python(in_stable_order(value) if isinstance(value, set | frozenset) else value)
        json.dumps(plain, allow_nan=False)
    except (PydanticSerializationError, TypeError, ValueError):
        return {}
    return {"default": plain}
