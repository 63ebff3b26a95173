"""One entry of a config list, validated. Keys that are not named here go into the request as they are."""

import difflib
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from convo.models._config_lists import modernise
from convo.models._config_text import require_variables
from convo.models._dialects import Dialect
from convo.models._vendors import find_vendor, vendor_named
from convo.runtime._errors import ConfigError
from convo.runtime._secrets import remember_named_secrets, remember_secret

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

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Entry(BaseModel):
    """The settings of one entry, as docs/models.md describes them. Build it with `parse_entry`."""

    model_config = ConfigDict(extra="allow", protected_namespaces=(), coerce_numbers_to_str=True)

    model: str = ""
    api_type: str | None = None
    api_key: str | Callable[[], Any] | None = Field(default=None, repr=False)
    base_url: str | None = Field(default=None, repr=False)
    api_version: str | None = None
    tags: Any = None
    price: Annotated[tuple[Amount, ...], Field(min_length=2, max_length=3)] | None = None
    model_client_cls: str | None = None
    model_client: Any = None

    timeout: Any = None
    max_retries: Annotated[int, Field(ge=0)] | None = None
    api_rate_limit: Annotated[float, Field(gt=0)] | None = None
    stream: bool | None = None
    cache_seed: int | str | None = None
    cache: Any = None
    filter_func: Callable[..., Any] | None = None
    context: Any = None
    allow_format_str_template: bool = False

    send_names: bool | None = None
    system_role: bool = True
    alternate_roles: bool = False
    split_reasoning: bool = True
    compact_prompt: bool | None = None
    send_images: bool | None = None
    response_format_retries: Annotated[int, Field(ge=0)] = 2

    http_client: Any = None
    organization: str | None = None
    project: str | None = None
    default_headers: dict[str, str] | None = Field(default=None, repr=False)
    default_query: dict[str, Any] | None = Field(default=None, repr=False)
    extra_headers: dict[str, str] | None = Field(default=None, repr=False)
    extra_query: dict[str, Any] | None = Field(default=None, repr=False)
    azure_endpoint: str | None = None
    azure_deployment: str | None = None
    azure_ad_token: str | None = Field(default=None, repr=False)
    azure_ad_token_provider: str | Callable[[], Any] | None = None
    client_host: str | None = None
    aws_region: str | None = None

    temperature: Amount | None = None
    max_tokens: int | None = None
    tools: list[dict[str, Any]] | None = None
    functions: list[dict[str, Any]] | None = None
    response_format: dict[str, Any] | type[BaseModel] | None = None

    @field_validator("api_type")
    @classmethod
    def _without_client_version(cls, api_type: str | None) -> str | None:
        """AG2's second clients, such as "responses_v2", speak to the same services as its first."""
        plain = (api_type or "").removesuffix("_v2")
        return plain if find_vendor(plain) else api_type

    @field_validator("price", mode="before")
    @classmethod
    def _one_price_for_both(cls, price: Any) -> Any:
        return (price, price) if isinstance(price, int | float) else price

    @field_validator("base_url", mode="before")
    @classmethod
    def _url_as_text(cls, url: Any) -> Any:
        text = str(url or "").strip()
        if text and "${" not in text and not _WEB_ADDRESS.match(text) and not is_placeholder(text):
            raise ValueError("it must start with http:// or https://")
        return text or None

    @field_validator("timeout")
    @classmethod
    def _seconds_or_timeout_object(cls, timeout: Any) -> Any:
        if timeout is None or hasattr(timeout, "connect"):
            return timeout
        if not re.fullmatch(r"\d+(\.\d*)?(e[+-]?\d+)?", str(timeout)) or not float(timeout):
            raise ValueError("it must be a number of seconds above 0")
        return float(timeout)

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
        extras = (self.model_extra or {}).items()
        return options | {key: value for key, value in extras if value not in (None, []) and key not in _NOT_SENT}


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
        entry = Entry.model_validate(modernise(settings))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        problem = f"{where}: '{first['loc'][0]}' is wrong: {first['msg'].removeprefix('Value error, ')}."
    else:
        problem = _other_problem(entry, where)
        if not problem:
            remember_secret(entry.api_key)
            if entry.model_extra:
                _heed_extras(entry, entry.model_extra)
            return entry
    raise ConfigError(problem)  # outside the handler, since pydantic's error would show the API key


def require_model(entry: Entry, where: str) -> None:
    """Refuse an entry that says nothing of whom to ask. `where` is what the error calls it."""
    # An entry with only an address fails when it is called, since programs make such agents and never ask them.
    if not (entry.model or entry.base_url or entry.azure_deployment or entry.is_custom or entry.api_type == "local"):
        raise ConfigError(
            spelling_problem(entry.model_extra or (), where, ("model",), likeness=0.75)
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
    if entry.model_extra and (problem := spelling_problem(entry.model_extra, where, _EASILY_MISSPELT)):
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
