"""`LLMConfig` and its entries. They are dicts, so everything that reads an `llm_config` takes them as they are.

Every agent asks this module for the `with` block's config, so pydantic is imported only when a config is checked.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from copy import deepcopy
from typing import Any, ClassVar, Self

from convo.models._config_lists import config_list_from_json, explain_no_match, filter_config, listed_entries
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import copy_plain
from convo.runtime._secrets import MASK, is_secret_name, redact

# Given beside `model=`, these stay on the config, and all other keywords go into its one entry.
_SHARED = frozenset({
    "temperature", "top_p", "max_tokens", "timeout", "seed", "cache_seed", "response_format", "tools", "functions",
    "parallel_tool_calls", "allow_format_str_template", "routing_method", "check_every_ms",
})  # fmt: skip
_LISTS = ("tools", "functions", "tags")
_USUAL_API_TYPE = "openai"

_open_blocks: ContextVar[tuple["LLMConfig", ...]] = ContextVar("convo_llm_config_blocks", default=())


class _Settings(dict[str, Any]):
    """A dict whose keys are also attributes, and which prints without its secrets."""

    __slots__ = ()

    @classmethod
    def _unchecked(cls, settings: Mapping[str, Any]) -> Self:
        made = cls.__new__(cls)
        made.update(settings)
        return made

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name in self or self._may_be_unset(name)):
            raise AttributeError(f"This {type(self).__name__} has no {name!r}. It has {', '.join(self)}.")
        value = self[name]
        if isinstance(value, str) and is_secret_name(name):
            from pydantic import SecretStr

            return SecretStr(value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_spelling([name], type(self).__name__)
        self[name] = _revealed(value)

    def __missing__(self, name: str) -> Any:
        if not self._may_be_unset(name):
            raise KeyError(name)
        return [] if name in _LISTS else _USUAL_API_TYPE if name == "api_type" else None

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self._masked_settings().items())
        return redact(f"{type(self).__name__}({shown})")

    def __copy__(self) -> Self:
        return self.copy()

    def copy(self) -> Self:
        """A copy with lists and dicts of its own. It shares other objects, such as an `http_client`."""
        return self._unchecked(copy_plain(self))

    def deepcopy(self) -> Self:
        """A copy of everything, as `copy.deepcopy` makes it."""
        return deepcopy(self)

    def model_dump(
        self, *, exclude_none: bool = True, exclude: Iterable[str] = (), mode: str = "python"
    ) -> dict[str, Any]:
        """The settings as plain dicts and lists, with the keys readable.

        Args:
            exclude_none: Whether to leave out the settings that are None.
            exclude: The names of more settings to leave out.
            mode: Accepted as AG2 accepts it. Values are given as they are in either mode.
        """
        unwanted = set(exclude)
        return {
            name: copy_plain(value)
            for name, value in self.items()
            if name not in unwanted and not (exclude_none and value is None)
        }

    def model_dump_json(self, *, indent: int | None = None, **options: Any) -> str:
        """`model_dump(**options)` as JSON, with the keys readable. `indent` is that of `json.dumps`."""
        return json.dumps(self.model_dump(**options), indent=indent)

    def _masked_settings(self) -> dict[str, Any]:
        """What is printed, and what an event or a tool's result shows."""
        return {name: _masked(name, value) for name, value in self.items()}

    def _may_be_unset(self, name: str) -> bool:
        return name in _SHARED

    def _check_spelling(self, names: Iterable[str], where: str) -> None:
        from convo.models._entry import CHECKED_IN_LLM_CONFIG, spelling_problem

        if not {"model_client_cls", "model_client"} & self.keys() and (
            problem := spelling_problem(names, where, CHECKED_IN_LLM_CONFIG)
        ):
            raise ConfigError(problem)


class LLMConfigEntry(_Settings):
    """One model of an `LLMConfig`: a dict of settings that can also be read as attributes, as in `entry.model`.

    A key is hidden when the entry is printed. `entry["api_key"]` is its text, and `entry.api_key` a `SecretStr`.

    Subclasses such as `convo.oai.OpenAILLMConfigEntry` fill in `api_type`. A plain dict takes the same settings:

    - `model`, `api_type`, `base_url`, `api_key`, `api_version`: which model to ask, and where. An entry needs a model
        or a `base_url`, which must start with `http://` or `https://`. A placeholder such as `<your address>` fails
        only its own entry. An `api_type` that ends in `_v2` means the same as the one without.
    - `tags`: labels for `filter_dict` and `LLMConfig.where`.
    - `price`: dollars per 1,000 tokens, as `[input, output]` or `[input, output, cached input]`.
    - `timeout`: seconds (600) for a whole reply, or for each next piece of a streamed one. Keep-alive signals do not
        count as pieces.
    - `max_retries`: how many times to retry this entry (2).
    - `api_rate_limit`: the most requests to make in a second.
    - `stream`: whether to print the reply as it arrives.
    - `cache_seed`: caches replies in `.cache/SEED`.
    - `response_format`: a pydantic model that the reply must fit. `response_format_retries` is how many times to ask
        again if it does not (2).
    - `compact_prompt`: whether `AssistantAgent` uses its short prompt with a worked example. By default it does if the
        first entry's name gives a size of 2B or less, and there are no tools.
    - `send_images`: whether a team's model is shown the charts that its code drew. By default that is so for GPT-4o and
        later, Claude, Gemini, Grok 4, Llama 4, Pixtral and the usual open vision models. A custom client needs the
        setting, and the embedded model gets no images.
    - `split_reasoning`: False leaves reasoning tags in the reply.
    - `send_names`, `system_role`, `alternate_roles`: for servers with strict chat templates. They say whether to send
        each message's `name`, whether a system message keeps its role, and whether to merge neighbours of the same
        role.
    - `model_client_cls`: the name of a `ModelClient` class of your own.
    - `http_client`, `default_headers`, `default_query`, `organization`, `project` and `azure_*`: as in the `openai`
        SDK. An `http_client` need not be copyable.
    - Anything else goes into the request, as `temperature` and `max_tokens` do, unless it is a near miss of a common
        setting.

    **OpenAI.** At OpenAI's own address, convo uses the Responses API by itself for models that have no other, and for
    tools on models that refuse them in Chat Completions while reasoning. It asks that API to store nothing. That API
    has no `seed`, `n` or penalties.

    **Azure.** Requests go to the `/openai/v1` route, or to the versioned one if `api_version` is given. Dots in a
    model's name are kept, and stripped only if no such deployment exists.

    **Ollama.** Any `base_url` on port 11434 is taken for Ollama. It ignores `num_ctx`, so set `OLLAMA_CONTEXT_LENGTH`
    on the server.

    **Claude.** Anthropic's own settings, such as `thinking`, go into the request as they are. An `anthropic` entry with
    a `base_url` uses Chat Completions; say `messages` for Anthropic's protocol there.

    - `max_tokens`: by default 32,000 for Claude 3.7 and later, 4,096 for Claude 3, and otherwise 8,192.
    - `stop`: Claude refuses a blank stop string, such as a line break, so convo cuts the reply there itself.
    - `reasoning_effort`: turns on thinking. Thinking is sent back with its signature while everything before it is
        unchanged. After a change to the system message, the tools or an earlier message it is left out, since Claude
        would refuse it.
    - `cache_control`: False turns prompt caching off, and `{"type": "ephemeral", "ttl": "1h"}` keeps prompts longer.
    - `aws_region`, `aws_profile_name`, `aws_access_key`, `aws_secret_key`, `aws_session_token`: for Bedrock. Without
        them, AWS's usual variables and files are used.
    - `gcp_project_id`, `gcp_region`, `gcp_auth_token`: for Vertex. Without them, convo uses Google's default
        credentials, `GOOGLE_CLOUD_PROJECT`, and `CLOUD_ML_REGION` or "global".

    An `anthropic` entry with a cloud's settings and no key goes to that cloud. Bedrock's other models need a key, and
    its OpenAI-compatible endpoint lacks Nova. A `bedrock` entry with both a `base_url` and a key is taken for an
    OpenAI-compatible gateway.

    Args:
        **settings: `model`, `api_key`, `base_url` and any other setting of a config list's entry.

    Raises:
        ConfigError: If a setting is invalid or misspelt.
    """

    __slots__ = ()
    _api_type: ClassVar[str | None] = None

    def __init__(self, **settings: Any) -> None:
        super().__init__({"api_type": self._api_type} if self._api_type else {})
        self.update(_all_revealed(settings))
        self._check(type(self).__name__)

    def _may_be_unset(self, name: str) -> bool:
        from convo.models._entry import SETTINGS

        return name in _SHARED or name in SETTINGS

    def _check(self, where: str) -> None:
        from convo.models._entry import parse_entry, require_model

        self._check_spelling(self, where)
        require_model(parse_entry(self, where), where)


class _WithCurrent(type):
    """Properties of the class itself, where tools that list a class's members do not trip over them."""

    @property
    def current(cls) -> "LLMConfig":
        config = LLMConfig.get_current_llm_config()
        if config is None:
            raise MisuseError("There is no current LLMConfig outside a `with config:` block.")
        return config

    default = current


class LLMConfig(_Settings, metaclass=_WithCurrent):
    """The models that an agent tries in order, and the settings that they share.

    It is a dict in the form `{"config_list": [...], **settings}`, whose keys can also be read and set as attributes.
    Keys are hidden when it is printed. In a `with config:` block it is `LLMConfig.current`, and agents that are made
    with no `llm_config` take it. A block holds only for its own thread or task, and the tasks started in it.

    Blocks nest. A group's manager takes the block's config too, but a `UserProxyAgent` does not. Each agent keeps a
    copy, so a tool registered on one is not offered to the others, and a later change to the config does not reach it.

    A usual setting that is unset reads as None, or as `[]` for `tools`, `functions` and `tags`. `json.dumps(config)`
    and `model_dump` leave the keys readable. `LLMConfigEntry` lists the settings.

    Args:
        *configs: The entries, each a dict or an `LLMConfigEntry`. Or one list of them, or one whole config.
        config_list: More entries: a list, or one entry.
        **settings: Settings such as `temperature`, for every entry that has no value of its own. If no entry is
            given, `model`, `api_key` and the like make one.

    Raises:
        ConfigError: If there is no entry, or a setting is invalid or misspelt.

    Example:
        ```python
        config = LLMConfig({"model": "gpt-4o"}, {"model": "gpt-4o-mini"}, temperature=0)
        poet = ConversableAgent("poet", llm_config=config)

        with LLMConfig(model="gpt-4o", temperature=0):
            critic = ConversableAgent("critic")
        ```
    """

    __slots__ = ()
    config_list: list[LLMConfigEntry]

    def __init__(
        self,
        *configs: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        config_list: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        **settings: Any,
    ) -> None:
        given: Any = configs[0] if len(configs) == 1 else configs
        if isinstance(given, Mapping) and "config_list" in given:
            settings = {**given, **settings}
            given = settings.pop("config_list")
        entries = [*listed_entries(given), *listed_entries(config_list)]
        shared = {name: value for name, value in _all_revealed(settings).items() if value is not None}
        if not entries:
            entries = [{name: shared.pop(name) for name in list(shared) if name not in _SHARED}]
        super().__init__(config_list=[_own_entry(entry) for entry in entries], **copy_plain(shared))
        for number, entry in enumerate(self._whole_entries(), 1):
            where = f"LLMConfig entry {number}" if len(entries) > 1 else "LLMConfig"
            LLMConfigEntry._unchecked(entry)._check(where)

    @classmethod
    def from_json(
        cls,
        *,
        env: str | None = None,
        path: str | os.PathLike[str] | None = None,
        file_location: str | os.PathLike[str] | None = None,
        filter_dict: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """Load the entries as `config_list_from_json` does, which takes either name for a variable or a file.

        Args:
            env: The name of a variable that holds a path or the JSON itself.
            path: A JSON file. Give this or `env`.
            file_location: The folder of that file. By default, the current one.
            filter_dict: Keeps only the matching entries, as `where` does.
            **settings: Settings for every entry that has no value of its own.

        Raises:
            FileNotFoundError: If there is no such variable or file.
            ConfigError: If the text is not a valid config list, or no entry matches.
        """
        source = path if env is None else env
        if source is None or (env is not None and path is not None):
            raise MisuseError('from_json takes one of path and env, as in from_json(path="OAI_CONFIG_LIST").')
        entries = config_list_from_json(source, file_location)
        return cls(config_list=_matching(entries, filter_dict or {}, os.fspath(source)), **settings)

    @classmethod
    def ensure_config(cls, config: Mapping[str, Any] | Sequence[Mapping[str, Any]], /) -> "LLMConfig":
        """A new `LLMConfig` from `config`, which is another one, a dict, an entry or a list of entries."""
        return config.copy() if isinstance(config, LLMConfig) else cls(config)

    @classmethod
    def get_current_llm_config(cls, llm_config: "LLMConfig | None" = None) -> "LLMConfig | None":
        """`llm_config` if it is given; else that of the innermost `with` block; else None."""
        blocks = _open_blocks.get()
        return blocks[-1] if llm_config is None and blocks else llm_config

    def where(self, *, exclude: bool = False, **fields: Any) -> Self:
        """A new config with the same settings, and only some of the entries.

        Args:
            exclude: Whether to keep the entries that do not match instead.
            **fields: For each setting, the accepted value or a list of them, as in `where(tags="quick")`.

        Raises:
            ConfigError: If no entry is left.
        """
        chosen = self.copy()
        chosen["config_list"] = _matching(chosen.config_list, fields, "The LLMConfig", self._shared(), exclude=exclude)
        return chosen

    def copy(self) -> Self:
        """A copy with entries, lists and dicts of its own. It shares other objects, such as an `http_client`."""
        entries = [_own_entry(entry) for entry in listed_entries(self.get("config_list"))]
        return self._unchecked({"config_list": entries, **copy_plain(self._shared())})

    def __enter__(self) -> Self:
        _open_blocks.set((*_open_blocks.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        # Not by a token: one config may be open in many threads, and a generator may leave its block out of turn.
        blocks = _open_blocks.get()
        if places := [index for index, each in enumerate(blocks) if each is self]:
            _open_blocks.set(blocks[: places[-1]] + blocks[places[-1] + 1 :])

    def _shared(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name != "config_list"}

    def _whole_entries(self) -> list[dict[str, Any]]:
        return [{**self._shared(), **entry} for entry in self.config_list]


def _own_entry(entry: Mapping[str, Any]) -> LLMConfigEntry:
    if isinstance(entry, LLMConfigEntry):
        return entry.copy()
    if "config_list" in entry:
        raise ConfigError("An entry cannot have a config_list. To join configs, use LLMConfig(*a.config_list, ...).")
    return LLMConfigEntry._unchecked(copy_plain(_all_revealed(entry)))


def _matching(
    entries: Sequence[dict[str, Any]],
    wanted: Mapping[str, Any],
    source: str,
    shared: Mapping[str, Any] | None = None,
    *,
    exclude: bool = False,
) -> list[dict[str, Any]]:
    """The entries that match, counting what each takes from `shared` or by default. There must be one."""
    defaults = {"api_type": _USUAL_API_TYPE, **(shared or {})}
    if chosen := [entry for entry in entries if filter_config([{**defaults, **entry}], wanted, exclude)]:
        return chosen
    raise ConfigError(explain_no_match(entries, wanted, source, exclude=exclude))


def _revealed(value: Any) -> Any:
    """The text of a pydantic `SecretStr`, or any other value as it is."""
    return value.get_secret_value() if hasattr(type(value), "get_secret_value") else value


def _all_revealed(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _revealed(value) for name, value in settings.items()}


def _masked(name: object, value: Any) -> Any:
    if value is None or isinstance(value, _Settings) or name in ("tools", "functions", "response_format"):
        return value
    is_address_with_secret = isinstance(value, str) and "://" in value and ("@" in value or "?" in value)
    if is_address_with_secret or is_secret_name(str(name)) or str(name).endswith(("headers", "query", "credentials")):
        return MASK
    if isinstance(value, Mapping):
        return {key: _masked(key, item) for key, item in value.items()}
    return [_masked(name, item) for item in value] if isinstance(value, list | tuple) else value
