"""A team file's `output`, and the type that its fields or its JSON schema describe."""

import re
from typing import Annotated, Any, Literal, Self, Union

from pydantic import ConfigDict, Field, NonNegativeInt, TypeAdapter, create_model, model_validator
from pydantic_core import SchemaError

from convo.teams._source import Data, Mistake, Name, OneOrMore, Section, suggestion

_SCALARS: dict[str, Any] = {"string": str, "integer": int, "number": float, "boolean": bool, "null": None}
_Kind = Literal["string", "integer", "number", "boolean", "null", "array", "object"]

_FOR_NUMBERS = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}
# For each type, its keywords that are limits, and what pydantic calls them.
_LIMITS = {
    "string": {"minLength": "min_length", "maxLength": "max_length", "pattern": "pattern"},
    "array": {"minItems": "min_length", "maxItems": "max_length"},
    "integer": _FOR_NUMBERS,
    "number": _FOR_NUMBERS,
}
_OTHER_KEYWORDS = {"array": ("items",), "object": ("properties", "required", "additionalProperties")}


class _SchemaSection(Section):
    """The part of JSON Schema that is enforced. Any other keyword is refused, since it would go unchecked."""

    dialect: str | None = Field(default=None, alias="$schema")
    title: str | None = None
    description: str | None = None
    type: Annotated[list[_Kind | None], OneOrMore] = Field(default=[])  # YAML reads a bare null as None
    enum: Annotated[list[Annotated[str | bool | int | float | None, Data]], Field(min_length=1)] | None = None
    anyOf: Annotated[list["_SchemaSection"], Field(min_length=1)] | None = None
    properties: dict[str, "_SchemaSection"] = Field(default={})
    required: Annotated[list[str], OneOrMore] = Field(default=[])
    additionalProperties: bool | None = None
    items: "_SchemaSection | None" = None
    minItems: NonNegativeInt | None = None
    maxItems: NonNegativeInt | None = None
    minLength: NonNegativeInt | None = None
    maxLength: NonNegativeInt | None = None
    pattern: str | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None
    exclusiveMinimum: int | float | None = None
    exclusiveMaximum: int | float | None = None

    @model_validator(mode="after")
    def _can_be_enforced(self) -> Self:
        if not (self.type or self.enum or self.anyOf):
            raise Mistake("give a type, an enum or anyOf")
        kinds = [] if self.enum or self.anyOf else [kind or "null" for kind in self.type]
        usable = {word for kind in kinds for word in (*_LIMITS.get(kind, ()), *_OTHER_KEYWORDS.get(kind, ()))}
        usable |= {"dialect", "title", "description", *(["anyOf"] if self.anyOf else ["type", "enum"])}
        if unused := self.model_fields_set - usable:
            raise Mistake("this does not apply beside the type, enum or anyOf given. Remove it", min(unused))
        for position, name in enumerate(self.required):
            if name not in self.properties:
                raise Mistake(f"there is no such property. {suggestion(name, self.properties)}", "required", position)
        return self

    @model_validator(mode="after")
    def _values_suit_the_type(self) -> Self:
        for word in _FOR_NUMBERS if "integer" in self.type else ():
            if (getattr(self, word) or 0) % 1:
                raise Mistake("this must be a whole number, since the type is integer", word)
        if self.type == ["string"] and not all(isinstance(each, str) for each in self.enum or ()):
            raise Mistake("the type is string, so each of these must be text. Add quotes", "enum")
        try:
            if self.pattern:
                TypeAdapter(Annotated[str, Field(pattern=self.pattern)])
        except SchemaError:
            raise Mistake("this must be a regular expression, with no look-around", "pattern") from None
        return self

    def as_type(self) -> Any:
        choices = [each.as_type() for each in self.anyOf or ()] or [self._of_kind(kind or "null") for kind in self.type]
        return _one_of(Literal, self.enum) if self.enum else _one_of(Union, choices)

    def _of_kind(self, kind: str) -> Any:
        if kind == "object":
            return self._model() if self.properties or self.additionalProperties is False else dict[str, Any]
        plain = _one_of(list, [self.items.as_type() if self.items else Any]) if kind == "array" else _SCALARS[kind]
        limits = {name: getattr(self, word) for word, name in _LIMITS.get(kind, {}).items()}
        given = {name: limit for name, limit in limits.items() if limit is not None}
        return _one_of(Annotated, [plain, Field(**given)]) if given else plain

    def _model(self) -> Any:
        # A property may have any name, such as "model_config" or "_id", so each is a field's alias.
        fields: dict[str, Any] = {
            f"field_{position}": (
                part.as_type(),
                Field(... if name in self.required else None, alias=name, title=name, description=part.description),
            )
            for position, (name, part) in enumerate(self.properties.items())
        }
        extra: Any = {True: "allow", False: "forbid", None: "ignore"}[self.additionalProperties]
        config = ConfigDict(extra=extra, allow_inf_nan=False)
        return create_model(self.title or "Output", __config__=config, __doc__=self.description, **fields)


def _one_of(form: Any, arguments: list[Any]) -> Any:
    """`form[arguments]`, for a type that is known only at run time."""
    return form[tuple(arguments)]


def _field_schema(written: Any, *path: str) -> dict[str, Any]:
    if isinstance(written, list) and written and all(isinstance(each, str) for each in written):
        return {"type": "string", "enum": list(map(str, written))}
    parts = re.fullmatch(r"(list of )?(string|integer|number|boolean)(\?)?", str(written))
    if parts is None:
        kinds = "string, integer, number or boolean, perhaps after `list of` or before `?`"
        raise Mistake(f"this must be {kinds}; or a list of the words to choose from", *path)
    kind, more = ("array", {"items": {"type": parts[2]}}) if parts[1] else (parts[2], {})
    return {"type": [kind, "null"] if parts[3] else kind, **more}


class OutputSection(Section):
    _field_for_word = "type"

    type: Name | None = None
    fields: Annotated[dict[str, Any], Field(min_length=1)] | None = None
    json_schema: _SchemaSection | None = Field(default=None, alias="schema")

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise Mistake("give one of `fields`, `schema`, and `type` with an import path")
        self._described()
        return self

    def described_type(self) -> Any:
        """The type for `fields` or `schema`."""
        return self._described().as_type()

    def _described(self) -> _SchemaSection:
        properties = {name: _field_schema(written, "fields", name) for name, written in (self.fields or {}).items()}
        short = {"type": "object", "properties": properties, "required": list(properties)}
        return self.json_schema or _SchemaSection.model_validate(short)


def as_data(value: Any, *, only_given: bool = False) -> Any:
    """An output as JSON data. With `only_given`, a property that the model left out stays out."""
    return TypeAdapter(Any).dump_python(value, mode="json", by_alias=True, exclude_unset=only_given)
