"""One entry of a config list, validated. Keys that are not named here go into the request as they are."""

import difflib
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

from convo.models._config_lists import modernise
from convo.models._config_text import require_variables
from convo.models._dialects import Dialect
from convo.models._structured import schema_class
from convo.models._vendors import find_vendor, vendor_named
from convo.runtime._errors import ConfigError
from convo.runtime._secrets import remember_named_secrets, remember_secret

if TYPE_CHECKING:
    from pydantic import BaseModel

# Settings of AutoGen's own vendor clients, which never go into a request. `_endpoint` reads those of the clouds.
_NOT_SENT = frozenset({
    "agent", "hide_tools", "native_tool_calls", "num_ctx", "safety_settings", "client_name", "project_id", "location",
    "google_application_credentials", "aws_access_key", "aws_secret_key", "aws_session_token", "aws_profile_name",
    "gcp_project_id", "gcp_region", "gcp_auth_token", "credentials", "supports_system_prompts",
    "routing_method", "check_every_ms",
})  # fmt: skip
CLOUD_SECRETS = ("aws_access_key", "aws_secret_key", "aws_session_token", "gcp_auth_token")
_EASILY_MISSPELT = ("api_key", "base_url", "api_type", "api_version", "config_list", "cache_seed", "temperature")
# A dict with a near miss of one of the others has always been sent as it is, and a lenient server takes it.
CHECKED_IN_LLM_CONFIG = (*_EASILY_MISSPELT, "max_tokens", "response_format", "timeout", "parallel_tool_calls")
_WEB_ADDRESS = re.compile(r"(?i)https?://[^\s/]")
_REQUEST_FIELDS = ("temperature", "max_tokens", "tools", "functions", "response_format")


def _without_client_version(api_type: str) -> str:
    """AG2's second clients, such as "responses_v2", speak to the same services as its first."""
    plain = api_type.removesuffix("_v2")
    return plain if find_vendor(plain) else api_type


def _one_price_for_both(price: Any) -> Any:
    return (price, price) if isinstance(price, int | float) else price


def checked_url(url: Any) -> str | None:
    """`url` as text, or None if it is empty. Raises `ValueError` if it is no web address."""
    text = str(url or "").strip()
    if text and "${" not in text and not _WEB_ADDRESS.match(text) and not is_placeholder(text):
        raise ValueError("it must start with http:// or https://")
    return text or None


def _seconds_or_timeout_object(timeout: Any) -> Any:
    if hasattr(timeout, "connect"):
        return timeout
    if not re.fullmatch(r"\d+(\.\d*)?(e[+-]?\d+)?", str(timeout)) or not float(timeout):
        raise ValueError("it must be a number of seconds above 0")
    return float(timeout)


def _model_class_or_dict(response_format: Any, as_dict: Callable[[Any], Any]) -> Any:
    return schema_class(response_format) or as_dict(response_format)


# These are pydantic's own schemas. A `BaseModel` would derive them, but importing that slows every program's start.
_ANY, _TEXT, _FLAG = schema.any_schema(), schema.str_schema(), schema.bool_schema()
_COUNT, _AMOUNT = schema.int_schema(ge=0), schema.float_schema(ge=0, allow_inf_nan=False)
_TEXT_OR_FUNCTION = schema.union_schema([_TEXT, schema.callable_schema()])
_HEADERS, _DICT = schema.dict_schema(_TEXT, _TEXT), schema.dict_schema(_TEXT)
_PRICES = schema.tuple_schema([_AMOUNT], variadic_item_index=0, min_length=2, max_length=3)


def _setting(check: schema.CoreSchema, default: Any = None) -> Any:
    """A field of `Entry`. It may be given as None if that is its default."""
    return field(default=default, metadata={"check": schema.nullable_schema(check) if default is None else check})


@dataclass(init=False, repr=False, eq=False)
class Entry:
    """The settings of one entry, as `LLMConfigEntry` describes them. Build it with `parse_entry`.

    `extras` has those that are not named here.
    """

    model: str = _setting(_TEXT, "")
    api_type: str | None = _setting(schema.no_info_after_validator_function(_without_client_version, _TEXT))
    api_key: str | Callable[[], Any] | None = _setting(_TEXT_OR_FUNCTION)
    base_url: str | None = _setting(schema.no_info_plain_validator_function(checked_url))
    api_version: str | None = _setting(_TEXT)
    tags: Any = _setting(_ANY)
    price: tuple[float, ...] | None = _setting(schema.no_info_before_validator_function(_one_price_for_both, _PRICES))
    model_client_cls: str | None = _setting(_TEXT)
    model_client: Any = _setting(_ANY)

    timeout: Any = _setting(schema.no_info_plain_validator_function(_seconds_or_timeout_object))
    max_retries: int | None = _setting(_COUNT)
    api_rate_limit: float | None = _setting(schema.float_schema(gt=0))
    stream: bool | None = _setting(_FLAG)
    cache_seed: int | str | None = _setting(schema.union_schema([schema.int_schema(), _TEXT]))
    cache: Any = _setting(_ANY)
    filter_func: Callable[..., Any] | None = _setting(schema.callable_schema())
    context: Any = _setting(_ANY)
    allow_format_str_template: bool = _setting(_FLAG, False)

    send_names: bool | None = _setting(_FLAG)
    system_role: bool = _setting(_FLAG, True)
    alternate_roles: bool = _setting(_FLAG, False)
    split_reasoning: bool = _setting(_FLAG, True)
    compact_prompt: bool | None = _setting(_FLAG)
    send_images: bool | None = _setting(_FLAG)
    response_format_retries: int = _setting(_COUNT, 2)

    http_client: Any = _setting(_ANY)
    organization: str | None = _setting(_TEXT)
    project: str | None = _setting(_TEXT)
    default_headers: dict[str, str] | None = _setting(_HEADERS)
    default_query: dict[str, Any] | None = _setting(_DICT)
    extra_headers: dict[str, str] | None = _setting(_HEADERS)
    extra_query: dict[str, Any] | None = _setting(_DICT)
    azure_endpoint: str | None = _setting(_TEXT)
    azure_deployment: str | None = _setting(_TEXT)
    azure_ad_token: str | None = _setting(_TEXT)
    azure_ad_token_provider: str | Callable[[], Any] | None = _setting(_TEXT_OR_FUNCTION)
    client_host: str | None = _setting(_TEXT)
    aws_region: str | None = _setting(_TEXT)

    temperature: float | None = _setting(_AMOUNT)
    max_tokens: int | None = _setting(schema.int_schema())
    tools: list[dict[str, Any]] | None = _setting(schema.list_schema(_DICT))
    functions: list[dict[str, Any]] | None = _setting(schema.list_schema(_DICT))
    response_format: "dict[str, Any] | type[BaseModel] | None" = _setting(
        schema.no_info_wrap_validator_function(_model_class_or_dict, _DICT)
    )

    def __init__(self, checked: Mapping[str, Any]) -> None:
        vars(self).update({name: value for name, value in checked.items() if name in SETTINGS})
        self.extras = {name: value for name, value in checked.items() if name not in SETTINGS}

    @property
    def is_custom(self) -> bool:
        """Whether a user's own `ModelClient` answers for this entry."""
        return self.model_client_cls is not None or self.model_client is not None

    @property
    def headers(self) -> dict[str, str]:
        """`default_headers` updated with `extra_headers`."""
        return (self.default_headers or {}) | (self.extra_headers or {})

    @property
    def query(self) -> dict[str, Any]:
        """`default_query` updated with `extra_query`."""
        return (self.default_query or {}) | (self.extra_query or {})

    def sdk_options(self) -> dict[str, Any]:
        """The timeout, headers and query, as a request's `options` in the `openai` and `anthropic` SDKs."""
        given = {"headers": require_variables(self.headers), "params": require_variables(self.query)}
        return {name: value for name, value in (given | {"timeout": self.timeout}).items() if value}

    def adjusted(self, dialect: Dialect) -> Dialect:
        """`dialect` with what this entry says about its server."""
        changes: dict[str, bool] = {}
        if self.send_names is not None:
            changes |= {"names": self.send_names, "reads_names": self.send_names}
        if not self.system_role:
            changes["system_role"] = False
        if self.alternate_roles:
            changes["alternate_roles"] = True
        return dialect.but(**changes)

    def request_options(self) -> dict[str, Any]:
        """What the entry adds to the body of a request."""
        options = {name: value for name in _REQUEST_FIELDS if (value := getattr(self, name)) not in (None, [])}
        extras = self.extras.items()
        return options | {key: value for key, value in extras if value not in (None, []) and key not in _NOT_SENT}


SETTINGS = {each.name: schema.typed_dict_field(each.metadata["check"], required=False) for each in fields(Entry)}
_CHECKER = SchemaValidator(
    schema.typed_dict_schema(SETTINGS, extra_behavior="allow", config={"coerce_numbers_to_str": True})
)


def is_placeholder(url: str) -> bool:
    """Whether `url` is words that were never replaced by an address, as in an unused entry of a sample config list."""
    return "://" not in url and "${" not in url and (" " in url or url.startswith("<"))


def stop_strings(stop: Any) -> list[str]:
    """The value of a `stop` setting, which may be one string, several or None, as a list."""
    return [stop] if isinstance(stop, str) else list(stop or ())


def pop_tools(options: dict[str, Any]) -> tuple[list[dict[str, Any]], Any, str | None]:
    """Remove the tools from request `options`, in their older form too, for a protocol that has a form of its own.

    Returns:
        The tools, the choice among them as it was given, and the name of the tool that this choice forces, if any.
    """
    tools = [*options.pop("tools", ()), *({"function": function} for function in options.pop("functions", ()))]
    choice = options.pop("tool_choice", None) or options.pop("function_call", None)
    return tools, choice, choice.get("function", choice).get("name") if tools and isinstance(choice, dict) else None


def parse_entry(settings: Mapping[str, Any], where: str) -> Entry:
    """Validate one entry, and register its secrets for redaction.

    Args:
        settings: The entry as the user wrote it. AutoGen 0.1's keys are accepted.
        where: What an error calls the entry, such as "llm_config".

    Returns:
        The validated entry.

    Raises:
        ConfigError: If a setting is invalid or misspelt.
    """
    try:
        entry = Entry(_CHECKER.validate_python(modernise(settings)))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        problem = f"{where}: '{first['loc'][0]}' is wrong: {first['msg'].removeprefix('Value error, ')}."
    else:
        problem = _other_problem(entry, where)
        if not problem:
            remember_secret(entry.api_key)
            if entry.extras:
                _heed_extras(entry, entry.extras)
            return entry
    raise ConfigError(problem)  # outside the handler, since pydantic's error would show the API key


def require_model(entry: Entry, where: str) -> None:
    """Refuse an entry that says nothing of whom to ask. `where` is what the error calls it."""
    # An entry with only an address fails when it is called, since programs make such agents and never ask them.
    if not (entry.model or entry.base_url or entry.azure_deployment or entry.is_custom or entry.api_type == "local"):
        raise ConfigError(
            spelling_problem(entry.extras, where, ("model",), likeness=0.75)
            or f"{where} names no model. Add one, as in "
            '{"model": "gpt-4o"} or {"config_list": [{"model": "gpt-4o"}]}; or pass llm_config=False.'
        )


def spelling_problem(keys: Iterable[str], where: str, settings: tuple[str, ...], likeness: float = 0.85) -> str:
    """The error for the first of `keys` that looks like a slip for one of `settings`, or "" if none does."""
    for key in keys:
        if key not in settings and (meant := _misspelling_of(key, settings, likeness)):
            return f"{where}: '{key}' is not a setting. Did you mean '{meant}'?"
    return ""


def _heed_extras(entry: Entry, extras: Mapping[str, Any]) -> None:
    for name in extras.keys() & CLOUD_SECRETS:
        remember_secret(extras[name])
    if entry.is_custom:  # its extra settings belong to the client, and may include credentials
        remember_named_secrets(extras.items())
    elif "num_ctx" in extras:
        _warn_of_num_ctx(entry.model)
    if extras.get("routing_method") not in (None, "fixed_order"):
        _warn_of_routing_method()


@lru_cache(maxsize=1)
def _warn_of_routing_method() -> None:
    logging.getLogger("convo").warning(
        "routing_method has no effect: entries are always tried in order. To spread the load, give agents their "
        "entries in different orders."
    )


@lru_cache(maxsize=64)
def _warn_of_num_ctx(model: str) -> None:
    logging.getLogger("convo").warning(
        "num_ctx has no effect on %s: Ollama's OpenAI-compatible API does not take it, and cuts a long request "
        "silently. Start Ollama with OLLAMA_CONTEXT_LENGTH, or put num_ctx in the model's Modelfile.",
        model,
    )


def _other_problem(entry: Entry, where: str) -> str:
    if entry.is_custom:
        return ""
    if entry.extras and (problem := spelling_problem(entry.extras, where, _EASILY_MISSPELT)):
        return problem
    try:
        if entry.api_type:
            vendor_named(entry.api_type, has_url=entry.base_url is not None)
    except ConfigError as error:
        return f"{where}: {error}"
    return ""


@lru_cache(maxsize=256)
def _misspelling_of(key: str, settings: tuple[str, ...], likeness: float) -> str | None:
    """The setting that `key` probably means. Unknown keys go into the request, so a misspelt `api_key` would leak."""
    if key.lower() in ("key", "openai_api_key"):
        return "api_key"
    return next(iter(difflib.get_close_matches(key.lower(), settings, n=1, cutoff=likeness)), None)
