"""AutoGen's import path for the helpers that build config lists, and its key for a cached request."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from convo.models._config_lists import config_list_from_json, filter_config
from convo.models._key_files import (
    DEFAULT_AZURE_API_VERSION,
    config_list_from_dotenv,
    config_list_from_models,
    config_list_gpt4_gpt35,
    config_list_openai_aoai,
    get_config,
    get_config_list,
)
from convo.runtime._imports import lazy_exports

__all__ = [
    "DEFAULT_AZURE_API_VERSION",
    "NON_CACHE_KEY",
    "config_list_from_dotenv",
    "config_list_from_json",
    "config_list_from_models",
    "config_list_gpt4_gpt35",
    "config_list_openai_aoai",
    "filter_config",
    "get_config",
    "get_config_list",
    "get_key",
]

NON_CACHE_KEY = [
    "api_key",
    "api_type",
    "api_version",
    "azure_ad_token",
    "azure_ad_token_provider",
    "base_url",
    "credentials",
    "tool_config",
]


def get_key(config: Mapping[str, Any]) -> str:
    """A key for a request in a cache of your own. convo's cache makes its keys itself.

    Args:
        config: The request's settings and messages, as JSON values.

    Returns:
        JSON with sorted keys, less the address and credentials that `NON_CACHE_KEY` names.
    """
    return json.dumps({name: value for name, value in config.items() if name not in NON_CACHE_KEY}, sort_keys=True)


if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, {})  # explains what is left out
