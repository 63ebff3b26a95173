"""AutoGen's older ways to build a config list: from lists of keys, key files and `.env` files."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from convo.models._config_lists import ConfigList, filter_config
from convo.models._config_text import read_text
from convo.runtime._errors import MisuseError

DEFAULT_AZURE_API_VERSION = "2024-02-01"

_GPT4_AND_35 = ("gpt-4", "gpt-3.5-turbo")


def get_config(
    api_key: str | None, base_url: str | None = None, api_type: str | None = None, api_version: str | None = None
) -> dict[str, Any]:
    """One entry. Each optional value may instead name the environment variable that holds it."""
    optional = {"base_url": base_url, "api_type": api_type, "api_version": api_version}
    return {"api_key": api_key} | {key: os.environ.get(value, value) for key, value in optional.items() if value}


def get_config_list(
    api_keys: Sequence[str],
    base_urls: Sequence[str] | None = None,
    api_type: str | None = None,
    api_version: str | None = None,
) -> ConfigList:
    """An entry for each key that is not blank."""
    if base_urls is not None and len(base_urls) != len(api_keys):
        raise MisuseError(f"Give one base URL for each key: there are {len(api_keys)} keys and {len(base_urls)} URLs.")
    urls = base_urls or [""] * len(api_keys)
    return [get_config(key, url, api_type, api_version) for key, url in zip(api_keys, urls, strict=True) if key.strip()]


def config_list_openai_aoai(
    key_file_path: str | None = ".",
    openai_api_key_file: str | None = "key_openai.txt",
    aoai_api_key_file: str | None = "key_aoai.txt",
    openai_api_base_file: str | None = "base_openai.txt",
    aoai_api_base_file: str | None = "base_aoai.txt",
    exclude: str | None = None,
) -> ConfigList:
    """OpenAI entries, then Azure ones, from files with a value on each line, or else from the environment."""

    def lines(file_name: str | None, variable: str) -> list[str]:
        path = Path(key_file_path or ".", file_name or "")
        text = read_text(path) if path.is_file() else os.environ.get(variable, "")
        return [line.strip() for line in text.strip().splitlines()]

    entries = []
    if exclude != "openai" and (keys := lines(openai_api_key_file, "OPENAI_API_KEY")):
        entries += get_config_list(keys, lines(openai_api_base_file, "OPENAI_API_BASE") or None)
    if exclude != "aoai" and (keys := lines(aoai_api_key_file, "AZURE_OPENAI_API_KEY")):
        urls = lines(aoai_api_base_file, "AZURE_OPENAI_API_BASE") or None
        entries += get_config_list(keys, urls, "azure", DEFAULT_AZURE_API_VERSION)
    return entries


def config_list_from_models(
    key_file_path: str | None = ".",
    openai_api_key_file: str | None = "key_openai.txt",
    aoai_api_key_file: str | None = "key_aoai.txt",
    aoai_api_base_file: str | None = "base_aoai.txt",
    exclude: str | None = None,
    model_list: Sequence[str] | None = None,
) -> ConfigList:
    """The entries of `config_list_openai_aoai`, once for each model."""
    entries = config_list_openai_aoai(
        key_file_path, openai_api_key_file, aoai_api_key_file, aoai_api_base_file=aoai_api_base_file, exclude=exclude
    )
    return [entry | {"model": model} for model in model_list for entry in entries] if model_list else entries


def config_list_gpt4_gpt35(
    key_file_path: str | None = ".",
    openai_api_key_file: str | None = "key_openai.txt",
    aoai_api_key_file: str | None = "key_aoai.txt",
    aoai_api_base_file: str | None = "base_aoai.txt",
    exclude: str | None = None,
) -> ConfigList:
    files = (key_file_path, openai_api_key_file, aoai_api_key_file, aoai_api_base_file)
    return config_list_from_models(*files, exclude, _GPT4_AND_35)


def config_list_from_dotenv(
    dotenv_file_path: str | os.PathLike[str] | None = None,
    model_api_key_map: Mapping[str, Any] | None = None,
    filter_dict: Mapping[str, Any] | None = None,
) -> ConfigList:
    """Load a `.env` file into the environment, and make an entry for each model whose key is then set.

    The map gives, for each model, the name of its variable, or a dict of `api_key_env_var` and other entry keys.
    """
    import io

    import dotenv

    path = Path(dotenv_file_path or dotenv.find_dotenv(usecwd=True) or ".env")
    if path.is_file():
        dotenv.load_dotenv(stream=io.StringIO(read_text(path)))
    else:
        warnings.warn(f"There is no {path}, so keys come from the environment alone.", stacklevel=2)
    wanted = dict(model_api_key_map or {})
    wanted |= {model: "OPENAI_API_KEY" for model in _GPT4_AND_35 if model not in wanted}
    entries = []
    for model, setting in wanted.items():
        options = {"api_key_env_var": setting} if isinstance(setting, str) else dict(setting)
        variable = options.pop("api_key_env_var", "OPENAI_API_KEY")
        if key := os.environ.get(variable, "").strip():
            entries.append(get_config(key, **options) | {"model": model})
        elif model in (model_api_key_map or ()):
            warnings.warn(f"Leaving out {model}, since {variable} is not set.", stacklevel=2)
    return filter_config(entries, filter_dict)
