"""AutoGen's import path for these names."""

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

__all__ = [
    "DEFAULT_AZURE_API_VERSION",
    "config_list_from_dotenv",
    "config_list_from_json",
    "config_list_from_models",
    "config_list_gpt4_gpt35",
    "config_list_openai_aoai",
    "filter_config",
    "get_config",
    "get_config_list",
]
