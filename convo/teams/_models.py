"""The `model` sections of a team file, and how each becomes an `llm_config`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from convo.models._choice import ModelChoice
from convo.models._config_lists import config_list_from_json, filter_config
from convo.models._config_text import expand_variables
from convo.models._entry import checked_url
from convo.models._vendors import vendor_named
from convo.runtime._errors import ConfigError, MissingFileError
from convo.teams._document import safe_name
from convo.teams._source import Data, Mistake, Name, OneOrMore, Seconds, Section, fill_variables

Words = Annotated[list[str], OneOrMore]
FreeForm = Annotated[dict[str, Any], Data]


class EntrySection(Section):
    """Those keys of a config list's entry that text can express."""

    _field_for_word = "model"

    model: Name | None = None
    base_url: Name | None = Field(default=None, repr=False)
    api_type: Name | None = None
    api_key: str | None = Field(default=None, repr=False)
    api_version: Name | None = None
    azure_deployment: Name | None = None
    aws_region: Name | None = None
    gcp_project_id: Name | None = None
    gcp_region: Name | None = None
    default_headers: dict[str, str] | None = Field(default=None, repr=False)
    tags: Words | None = None
    price: Annotated[list[NonNegativeFloat], Field(min_length=2, max_length=3)] | None = None
    timeout: Seconds | None = None
    max_retries: NonNegativeInt | None = None
    cache_seed: int | None = None
    stream: bool | None = None
    send_names: bool | None = None
    send_images: bool | None = None
    system_role: bool | None = None
    alternate_roles: bool | None = None
    split_reasoning: bool | None = None
    compact_prompt: bool | None = None
    temperature: NonNegativeFloat | None = None
    top_p: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    seed: int | None = None
    stop: Words | None = None
    reasoning_effort: Name | None = None
    thinking: FreeForm | None = None
    cache_control: bool | FreeForm | None = None
    response_format: FreeForm | None = None
    extra_body: FreeForm | None = Field(default=None, repr=False)

    @field_validator("base_url", "api_type")
    @classmethod
    def _is_reachable(cls, value: str, info: ValidationInfo) -> str:
        if "${" not in value:
            if info.field_name == "base_url":
                checked_url(value)
            else:
                vendor_named(safe_name(value), has_url=info.data.get("base_url") is not None)
        return value


class ModelSection(EntrySection):
    """Names models (`model`, `config_list` or `file`), or only adjusts those that would be used without it."""

    _field_for_list = "config_list"

    config_list: Annotated[list[EntrySection], Field(min_length=1)] | None = None
    file: Name | None = None
    filter: dict[str, Words] | None = None

    @field_validator("config_list", mode="before")
    @classmethod
    def _is_not_a_path(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise Mistake("this takes the entries themselves. For a path, write `file` instead")
        return value

    @field_validator("config_list", "file")
    @classmethod
    def _is_the_only_source(cls, value: Any, info: ValidationInfo) -> Any:
        if info.data.get("model") or info.data.get("config_list"):
            raise Mistake("give only one of model, config_list and file. To choose among entries, use filter")
        return value

    @property
    def names_models(self) -> bool:
        return bool(self.model or self.config_list or self.file)


def resolve_model(
    section: ModelSection | None, inherited: ModelChoice | None, override: ModelChoice | None, folder: Path
) -> ModelChoice:
    """Return the models for `section`.

    `inherited` holds the models that the section adjusts. It is None if the section names its own, and then `override`,
    if given, replaces them.
    """
    if inherited is None and override:
        return override
    section = section or ModelSection()
    base = inherited or _models_named_in(section, folder)
    entries = filter_config(base.llm_config["config_list"], fill_variables(section.filter, "filter"))
    if not entries:
        raise Mistake(f"no entry matches. The models are: {', '.join(model_names(base))} ({base.source})", "filter")
    settings = fill_variables(section.model_dump(exclude_none=True, exclude={"config_list", "file", "filter"}))
    return ModelChoice(base.llm_config | {"config_list": [entry | settings for entry in entries]}, base.source)


def given_choice(llm_config: Mapping[str, Any]) -> ModelChoice:
    """An `llm_config` of either form, with its models in a list."""
    if not isinstance(llm_config, Mapping):
        raise TypeError('llm_config must be a dict, such as {"config_list": [...]}.')
    listed = dict(llm_config) if "config_list" in llm_config else {"config_list": [dict(llm_config)]}
    return ModelChoice(listed, "given in place of the file's")


def model_names(choice: ModelChoice) -> list[str]:
    return [str(entry.get("model", "(unnamed)")) for entry in choice.llm_config["config_list"]]


def model_lines(choices: Iterable[ModelChoice]) -> list[str]:
    return list(dict.fromkeys(f"Model: {', then '.join(model_names(each))} ({each.source})" for each in choices))


def _models_named_in(section: ModelSection, folder: Path) -> ModelChoice:
    if section.file is None:
        return ModelChoice({"config_list": _inline_entries(section)}, "from the team file")
    name = fill_variables(section.file, "file")
    is_beside = any((folder / f"{name}{suffix}").is_file() for suffix in ("", ".json"))
    try:
        entries = config_list_from_json(name, folder if is_beside else "")
    except (ConfigError, MissingFileError) as error:
        raise Mistake(str(error), "file") from None
    if not entries:
        raise Mistake("this config list has no entry", "file")
    return ModelChoice({"config_list": entries}, f"from {name}")


def _inline_entries(section: ModelSection) -> list[dict[str, Any]]:
    entries = []
    for index, entry in enumerate(section.config_list or [EntrySection()]):
        settings = fill_variables(entry.model_dump(exclude_none=True, exclude={"api_key"}), "config_list", index)
        # As in a config list file, only an entry that comes to be used needs its key.
        entries.append(settings | ({"api_key": expand_variables(entry.api_key)} if entry.api_key else {}))
    return entries
