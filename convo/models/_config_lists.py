"""Finding, loading and filtering config lists."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from convo.models._config_text import expand_variables, parse_json, read_text
from convo.runtime._errors import ConfigError, MissingFileError
from convo.runtime._secrets import remember_secret

ConfigList = list[dict[str, Any]]

DEFAULT_LIST = "OAI_CONFIG_LIST"

_RENAMED_SINCE_0_1 = {
    "api_base": "base_url",
    "request_timeout": "timeout",
    "engine": "model",
    "deployment_id": "model",
}
_DROPPED_SINCE_0_1 = ("use_cache", "retry_wait_time", "max_retry_period")
_SEQUENCES = (list, tuple)
_MAPPINGS = (dict, Mapping)  # dict first, since the test for a Mapping is slow and every new agent comes here
_SAFE_TO_SHOW = ("model", "tags", "api_type", "api_version")


class NoMatches(list[dict[str, Any]]):
    """The empty result of a filter that matched nothing. `reason` is the error to give if it is then used."""

    reason = ""


def config_list_from_json(
    env_or_file: str | os.PathLike[str],
    file_location: str | os.PathLike[str] | None = "",
    filter_dict: Mapping[str, Any] | None = None,
) -> ConfigList:
    """Load a config list from a JSON file or an environment variable.

    The JSON may have comments, trailing commas, one bare entry or AutoGen 0.1's keys, and may be in UTF-8 or UTF-16.
    `${NAME}` takes a value from the environment. An entry whose variable is unset fails, and the next is tried.

    Example:
        ```python
        config_list = config_list_from_json("OAI_CONFIG_LIST", filter_dict={"model": ["gpt-4o"]})
        assistant = AssistantAgent("assistant", llm_config={"config_list": config_list})
        ```

    Args:
        env_or_file: The name of a variable that holds a path or the JSON itself. If no such variable is set, the name
            of a file, with or without ".json".
        file_location: The folder of that file. By default, the current one.
        filter_dict: Keeps only the matching entries, as in `filter_config`. It warns if none match.

    Returns:
        The entries, in order.

    Raises:
        FileNotFoundError: If there is no such variable or file.
        ConfigError: If the text is not a valid config list.
    """
    name = os.fspath(env_or_file)
    if _looks_like_json(name):
        raise ConfigError("env_or_file takes the name of a file or an environment variable, not the JSON itself.")
    value = os.environ.get(name)
    if not value:
        source = str(path := _find_or_raise(Path(file_location or "", name)))
        text = read_text(path)
    elif os.path.isfile(value):  # noqa: PTH113 - Path.is_file raises for text too long to be a path
        source, text = value, read_text(Path(value))
    elif _looks_like_json(value) or "{" in value:
        source, text = f"The environment variable {name}", value
    else:
        raise MissingFileError(f"The environment variable {name} holds neither JSON nor the path of a file.")
    entries = _parse_entries(parse_json(text, source), source)
    if (chosen := filter_config(entries, filter_dict)) or not filter_dict:
        return chosen
    no_matches = NoMatches()
    no_matches.reason = explain_no_match(entries, filter_dict, source)
    warnings.warn(no_matches.reason, stacklevel=2)
    return no_matches


def filter_config(
    config_list: Iterable[dict[str, Any]], filter_dict: Mapping[str, Any] | None, exclude: bool = False
) -> ConfigList:
    """Select entries from a config list.

    Example:
        ```python
        filter_config(config_list, {"model": ["gpt-4o", "gpt-4o-mini"], "tags": ["cheap"]})
        ```

    Args:
        config_list: The entries to select from.
        filter_dict: For each key, the accepted values. An entry must match every key. If its own value is a list, as
            with `tags`, any one item may match. None or an empty dict keeps every entry.
        exclude: Whether to return the entries that do not match instead.

    Returns:
        A new list of the selected entries, in order.
    """
    if not filter_dict:
        return list(config_list)
    return [entry for entry in config_list if _matches(entry, filter_dict) != exclude]


def listed_entries(config_list: object) -> list[Mapping[str, Any]]:
    """The entries of a `config_list` as a program gave it: a list, one entry or None."""
    if isinstance(config_list, NoMatches):
        raise ConfigError(config_list.reason)
    if isinstance(config_list, _SEQUENCES) and all(isinstance(each, _MAPPINGS) for each in config_list):
        return list(config_list)
    if config_list is None:
        return []
    if isinstance(config_list, Mapping):
        return [config_list]
    raise ConfigError("config_list must be a list of dicts. To load one from a file, use config_list_from_json.")


def has_default_list() -> bool:
    """Whether OAI_CONFIG_LIST exists, as an environment variable or as a file in the current folder."""
    return bool(os.environ.get(DEFAULT_LIST)) or _find(Path(DEFAULT_LIST)) is not None


def modernise(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `entry` with AutoGen 0.1's keys renamed, or dropped if they no longer have a meaning."""
    current = {key: value for key, value in entry.items() if key not in _DROPPED_SINCE_0_1}
    for old, new in _RENAMED_SINCE_0_1.items():
        if old in current:
            current.setdefault(new, current.pop(old))
    return current


def _looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("[", "{")) and ('"' in text or text.strip() == "[]")


def _find(path: Path) -> Path | None:
    candidates = (path.expanduser(), Path(f"{path.expanduser()}.json"))
    return next((each for each in candidates if each.exists() and not each.is_dir()), None)


def _find_or_raise(path: Path) -> Path:
    if found := _find(path):
        return found
    raise MissingFileError(
        f"There is no config list at {path.absolute()}, and no environment variable of that name. "
        'Create the file, as in [{"model": "gpt-4o", "api_key": "${OPENAI_API_KEY}"}].'
    )


def _parse_entries(data: Any, source: str) -> ConfigList:
    if isinstance(data, dict) and isinstance(data.get("config_list"), list):  # a whole llm_config
        shared = {key: value for key, value in data.items() if key != "config_list"}
        data = [shared | entry if isinstance(entry, dict) else entry for entry in data["config_list"]]
    entries = []
    for number, entry in enumerate(data if isinstance(data, list) else [data], 1):
        if not isinstance(entry, dict):
            raise ConfigError(f'{source}: entry {number} must be an object, such as {{"model": "gpt-4o"}}.')
        entries.append(expand_variables(modernise(entry)))
        remember_secret(entries[-1].get("api_key"))
    return entries


def _matches(entry: Mapping[str, Any], filter_dict: Mapping[str, Any]) -> bool:
    for key, wanted in filter_dict.items():
        accepted = list(wanted) if isinstance(wanted, list | tuple | set | frozenset | dict) else [wanted]
        held = entry.get(key)
        if not any(value in accepted for value in (held if isinstance(held, list) else [held])):
            return False
    return True


def explain_no_match(
    entries: Iterable[Mapping[str, Any]], filter_dict: Mapping[str, Any], source: str, *, exclude: bool = False
) -> str:
    """Why a filter left nothing, with no secret in it."""
    wanted = {key: values if key in _SAFE_TO_SHOW else "..." for key, values in filter_dict.items()}
    held = [{key: entry[key] for key in _SAFE_TO_SHOW if key in entry} for entry in entries]
    return f"{source} has no entry that {'escapes' if exclude else 'matches'} the filter {wanted}. It holds {held}."
