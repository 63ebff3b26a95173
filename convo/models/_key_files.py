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
    """Build one entry of a config list. Each optional value may instead name the environment variable that holds it.

    Args:
        api_key: The key.
        base_url: The server's address.
        api_type: The kind of server, such as "azure".
        api_version: Azure's API version.

    Returns:
        A dict with `api_key` and the other values that were given.
    """
    optional = {"base_url": base_url, "api_type": api_type, "api_version": api_version}
    return {"api_key": api_key} | {key: os.environ.get(value, value) for key, value in optional.items() if value}


def get_config_list(
    api_keys: Sequence[str],
    base_urls: Sequence[str] | None = None,
    api_type: str | None = None,
    api_version: str | None = None,
) -> ConfigList:
    """Build a config list from several keys.

    Args:
        api_keys: The keys. Blank ones are skipped.
        base_urls: One server address for each key.
        api_type: The kind of server, such as "azure", for every entry.
        api_version: Azure's API version, for every entry.

    Returns:
        An entry for each key, with no `model`.
    """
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
    """Build a config list from files of OpenAI and Azure keys, which have one value on each line.

    Args:
        key_file_path: The folder of the files.
        openai_api_key_file: The file of OpenAI keys. If it is missing, OPENAI_API_KEY is read.
        aoai_api_key_file: The file of Azure keys. If it is missing, AZURE_OPENAI_API_KEY is read.
        openai_api_base_file: The file of OpenAI addresses, one for each key. If it is missing, OPENAI_API_BASE is read.
        aoai_api_base_file: The file of Azure addresses, one for each key. If it is missing, AZURE_OPENAI_API_BASE is
            read.
        exclude: "openai" or "aoai", to leave out those entries.

    Returns:
        The OpenAI entries, then the Azure ones, with no `model`.
    """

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
    """Build a config list for several models from key files, as `config_list_openai_aoai` reads them.

    Args:
        key_file_path: The folder of the files.
        openai_api_key_file: The file of OpenAI keys. If it is missing, OPENAI_API_KEY is read.
        aoai_api_key_file: The file of Azure keys. If it is missing, AZURE_OPENAI_API_KEY is read.
        aoai_api_base_file: The file of Azure addresses, one for each key. If it is missing, AZURE_OPENAI_API_BASE is
            read.
        exclude: "openai" or "aoai", to leave out those entries.
        model_list: The models' names. Without it, the entries have no `model`.

    Returns:
        For each model in turn, an entry for each key.
    """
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
    """Build a config list for gpt-4 and gpt-3.5-turbo from key files, as `config_list_openai_aoai` reads them.

    Args:
        key_file_path: The folder of the files.
        openai_api_key_file: The file of OpenAI keys. If it is missing, OPENAI_API_KEY is read.
        aoai_api_key_file: The file of Azure keys. If it is missing, AZURE_OPENAI_API_KEY is read.
        aoai_api_base_file: The file of Azure addresses, one for each key. If it is missing, AZURE_OPENAI_API_BASE is
            read.
        exclude: "openai" or "aoai", to leave out those entries.

    Returns:
        A gpt-4 entry for each key, then a gpt-3.5-turbo entry for each.
    """
    files = (key_file_path, openai_api_key_file, aoai_api_key_file, aoai_api_base_file)
    return config_list_from_models(*files, exclude, _GPT4_AND_35)


def config_list_from_dotenv(
    dotenv_file_path: str | os.PathLike[str] | None = None,
    model_api_key_map: Mapping[str, Any] | None = None,
    filter_dict: Mapping[str, Any] | None = None,
) -> ConfigList:
    """Load a `.env` file into the environment, and build a config list from its keys.

    Args:
        dotenv_file_path: The file. By default, the nearest `.env` in or above the current folder.
        model_api_key_map: For each model, the name of its key's variable; or a dict with that name as
            `api_key_env_var`, and any of `base_url`, `api_type` and `api_version`. gpt-4 and gpt-3.5-turbo are added
            with OPENAI_API_KEY unless they are listed.
        filter_dict: Keeps only the matching entries, as in `filter_config`.

    Returns:
        An entry for each model whose key is set.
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
