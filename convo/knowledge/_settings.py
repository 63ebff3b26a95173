"""The keys of `retrieve_config`, with their defaults and validation."""

import codecs
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from convo.knowledge._documents import DEFAULT_KINDS, PathOrURL, path_or_url
from convo.knowledge._embedders import LOCAL_MODEL, EmbedderChoice, is_local_model
from convo.knowledge._store import default_folder
from convo.models._tokens import count_text
from convo.runtime._errors import ConfigError

# AutoGen's keys that have no effect here: the index always follows docs_path, and splitting has one mode.
_IGNORED_KEYS = ("get_or_create", "new_docs", "extra_docs", "chunk_mode", "must_break_at_empty_line")
_DEFAULT_CONTEXT_TOKENS = 2_000
_OWN_DATABASE_ADVICE = "To search a database of your own, subclass RetrieveUserProxyAgent and override retrieve_docs."

Count = Annotated[int, Field(gt=0)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="ignore", frozen=True)

    task: Literal["qa", "code", "default"] = "default"
    docs_path: tuple[PathOrURL, ...] = ()
    collection_name: str = "autogen-docs"
    overwrite: bool = False
    recursive: bool = True
    custom_text_types: frozenset[str] = DEFAULT_KINDS
    encodings: tuple[str, ...] = ()
    chunk_token_size: Count = 200
    context_max_tokens: Count | None = None
    model: str = "gpt-4"
    custom_token_count_function: Callable[[str, str], int] = count_text
    custom_text_split_function: Callable[[str], Any] | None = None
    embedding_model: Any = Field(default=None, repr=False)
    embedding_function: Callable[..., Any] | None = None
    distance_threshold: float = -1
    customized_prompt: str | None = None
    customized_answer_prefix: str = ""
    update_context: bool = True
    vector_db: Any = None
    client: Any = None
    db_config: dict[str, Any] = Field(default={}, repr=False)

    @field_validator("docs_path", mode="plain")
    @classmethod
    def _as_paths_and_urls(cls, given: Any) -> tuple[PathOrURL, ...]:
        listed = list(given) if isinstance(given, list | tuple | set) else [given]
        if not all(isinstance(each, str | os.PathLike) and each != "" for each in listed):
            raise ValueError("it must be a file, a folder, a URL, or a list of these")
        return tuple(sorted(set(map(path_or_url, listed)), key=str))

    @field_validator("custom_text_types")
    @classmethod
    def _bare_suffixes(cls, kinds: frozenset[str]) -> frozenset[str]:
        return frozenset(kind.lower().lstrip("*.") for kind in kinds)

    @field_validator("encodings")
    @classmethod
    def _are_known_encodings(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(codecs.lookup(name).name for name in names)
        except LookupError as error:
            raise ValueError(str(error)) from None

    @field_validator("task", mode="before")
    @classmethod
    def _any_case(cls, task: Any) -> Any:
        return str(task).lower()

    @field_validator("chunk_token_size", "context_max_tokens", mode="before")
    @classmethod
    def _round_to_int(cls, tokens: Any) -> Any:
        return round(tokens) if isinstance(tokens, float) else tokens

    @field_validator("customized_prompt")
    @classmethod
    def _has_only_known_fields(cls, prompt: str) -> str:
        try:
            prompt.format(input_question="", input_context="", input_sources="")
        except (LookupError, ValueError, AttributeError):
            raise ValueError(
                "its fields are {input_question}, {input_context} and {input_sources}; double any other brace"
            ) from None
        return prompt

    @property
    def context_tokens(self) -> int:
        return self.context_max_tokens or max(_DEFAULT_CONTEXT_TOKENS, 3 * self.chunk_token_size)

    @property
    def folder(self) -> Path:
        chosen = self.db_config.get("path")
        return Path(chosen).expanduser().absolute() if chosen else default_folder("indexes")

    @property
    def embedder(self) -> EmbedderChoice:
        choice: EmbedderChoice = self.embedding_function or self.db_config.get("embedding_function")
        return choice or (None if _is_unsupported_model(self.embedding_model) else self.embedding_model)

    def count(self, text: str) -> int:
        return self.custom_token_count_function(text, self.model)


def parse_settings(config: Mapping[str, Any] | None) -> Settings:
    if not isinstance(config, Mapping | None):
        raise ConfigError('retrieve_config must be a dict, such as {"docs_path": "./docs"}.')
    given = {key: value for key, value in (config or {}).items() if value is not None}
    try:
        settings = Settings.model_validate(given)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        problem = f"retrieve_config: '{first['loc'][0]}' is wrong: {first['msg'].removeprefix('Value error, ')}."
    else:
        for remark in _warnings_for(settings, given):
            warnings.warn(remark, stacklevel=3)
        return settings
    raise ConfigError(problem)  # outside the handler, since pydantic's error carries the input


def _warnings_for(settings: Settings, given: Mapping[str, Any]) -> list[str]:
    remarks = []
    if unknown := [key for key in given if key not in Settings.model_fields and key not in _IGNORED_KEYS]:
        remarks.append(f"retrieve_config ignores {unknown}. Its keys are: {', '.join(Settings.model_fields)}.")
    unused = {
        "vector_db": settings.vector_db not in (None, "chroma"),
        "client": settings.client is not None,
        "db_config": settings.db_config.keys() - {"path", "embedding_function"},
    }
    if keys := [key for key, is_unused in unused.items() if is_unused]:
        remarks.append(f"convo keeps its own index of docs_path, so it ignores {keys}. {_OWN_DATABASE_ADVICE}")
    if _is_unsupported_model(settings.embedding_model) and settings.embedder is None:
        remarks.append(
            f"convo cannot run {settings.embedding_model!r}, so it searches by keyword only. Set embedding_model to "
            f'{LOCAL_MODEL!r} or to an endpoint, such as {{"model": ..., "base_url": ...}}; or give embedding_function.'
        )
    elif settings.distance_threshold >= 0 and settings.embedder is None:
        remarks.append("distance_threshold has no effect on a search by keyword. Set embedding_model too.")
    return remarks


def _is_unsupported_model(choice: object) -> bool:
    return isinstance(choice, str) and not is_local_model(choice)
