"""Chooses the model for a command or a program that has no config of its own."""

import difflib
import os
from typing import Any, NamedTuple

from convo.models._config_lists import DEFAULT_LIST, config_list_from_json, has_default_list
from convo.runtime._errors import ConfigError

DEFAULT_HOSTED_MODEL = "gpt-5.4-mini"


class ModelChoice(NamedTuple):
    """An `llm_config`, and a phrase that tells the user where it came from."""

    llm_config: dict[str, Any]
    source: str


def default_config(model: str | None = None) -> dict[str, Any]:
    """Choose a model as `convo run` does.

    OpenAI's model is the one that OPENAI_MODEL names, or else gpt-5.4-mini.

    Example:
        ```python
        assistant = AssistantAgent("assistant", llm_config=default_config("anthropic/claude-sonnet-4-5"))
        ```

    Args:
        model: "vendor/name", where the vendor is an `api_type` and its usual variable holds the key. By default, the
            models in OAI_CONFIG_LIST; else OpenAI's, if OPENAI_API_KEY is set; else the embedded model.

    Returns:
        An `llm_config` with a `config_list`.

    Raises:
        ConfigError: If the vendor is unknown, or its key is not set.
    """
    return choose_model(model=model).llm_config


def choose_model(config_file: str | os.PathLike[str] | None = None, model: str | None = None) -> ModelChoice:
    """Load the list in `config_file`, or else choose `model` as `default_config` does, and say which was used."""
    if model is not None:
        if config_file is not None:
            raise ConfigError("Give either --model or --config, not both.")
        return ModelChoice({"config_list": [_entry_for(model)]}, "as named")
    if config_file is not None or has_default_list():
        source = os.fspath(config_file or DEFAULT_LIST)
        entries = config_list_from_json(source)
        if not entries:
            raise ConfigError(f'{source} lists no model. Add an entry such as {{"model": "..."}}.')
        return ModelChoice({"config_list": entries}, f"from {source}")
    if os.environ.get("OPENAI_API_KEY"):
        entry = {"model": os.environ.get("OPENAI_MODEL") or DEFAULT_HOSTED_MODEL}
        return ModelChoice({"config_list": [entry]}, "with OPENAI_API_KEY")
    from convo.models._embedded import MODEL

    entry = {"model": MODEL, "api_type": "local"}
    source = f"embedded, as there is no {DEFAULT_LIST} or OPENAI_API_KEY"
    return ModelChoice({"config_list": [entry]}, "; ".join([source, *_unused_keys()]))


def _entry_for(model: str) -> dict[str, Any]:
    from convo.models._endpoint import resolve
    from convo.models._entry import parse_entry
    from convo.models._vendors import EMBEDDED, VENDORS, find_vendor

    api_type, _, name = (part.strip() for part in model.partition("/"))
    vendor = find_vendor(api_type)
    if vendor is EMBEDDED:
        from convo.models._embedded import MODEL

        return {"model": name or MODEL, "api_type": vendor.name}
    if vendor is None or not name:
        known = [each.name for each in VENDORS]
        close = difflib.get_close_matches(api_type.lower(), known, n=1) if name else []
        hint = f"Did you mean {close[0]}/{name}?" if close else f"The vendors are {', '.join(known)}."
        raise ConfigError(f"Name a model as vendor/name, such as openai/{DEFAULT_HOSTED_MODEL}. {hint}")
    entry = {"model": name, "api_type": api_type.lower()}
    try:
        resolve(parse_entry(entry, model))
    except ConfigError as error:
        raise ConfigError(f"{model} cannot be used: {error}.") from None
    return entry


def _unused_keys() -> list[str]:
    """For each vendor whose key is set, how to use it."""
    from convo.models._vendors import VENDORS

    hints: dict[str, str] = {}
    for vendor in VENDORS:
        if vendor.needs_key and (variable := next(filter(os.environ.get, vendor.key_variables), None)):
            hints[variable] = f"to use {variable}, give --model {vendor.name}/{vendor.example_model}"
    return list(hints.values())
