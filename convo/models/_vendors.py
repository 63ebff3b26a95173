"""Where each vendor's OpenAI-compatible endpoint is, and how it departs from OpenAI's own."""

import difflib
import warnings
from dataclasses import dataclass
from urllib.parse import urlsplit

from convo.runtime._errors import ConfigError


@dataclass(frozen=True, slots=True)
class Vendor:
    """A service with an OpenAI-compatible API.

    Attributes:
        name: Its `api_type`.
        base_url: Its default address.
        key_variables: The environment variables that may hold its key, in order of preference.
        needs_key: Whether an entry with no key is an error.
        reads_names: Whether the `name` of a message reaches the model.
        takes_empty_text: Whether it accepts a message with blank content.
        takes_stream_options: Whether it accepts `stream_options`.
        takes_json_schema: Whether `response_format` may be a JSON schema.
        takes_only_max_tokens: Whether `max_completion_tokens` must be sent as `max_tokens`.
    """

    name: str
    base_url: str | None = None
    key_variables: tuple[str, ...] = ()
    needs_key: bool = True
    reads_names: bool = True
    takes_empty_text: bool = True
    takes_stream_options: bool = True
    takes_json_schema: bool = True
    takes_only_max_tokens: bool = False


OPENAI = Vendor("openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",))
AZURE = Vendor("azure", None, ("AZURE_OPENAI_API_KEY",))
EMBEDDED = Vendor("local", needs_key=False, reads_names=False)
# Any other server that speaks OpenAI's protocol. Like the SDK, it falls back on OpenAI's variable for its key.
COMPATIBLE = Vendor("openai_compatible", None, ("OPENAI_API_KEY",), needs_key=False)
OLLAMA = Vendor("ollama", "http://localhost:11434/v1", ("OLLAMA_API_KEY",), needs_key=False, takes_only_max_tokens=True)
BEDROCK = Vendor("bedrock", None, ("AWS_BEARER_TOKEN_BEDROCK",))
DEEPSEEK = Vendor(
    "deepseek",
    "https://api.deepseek.com/v1",
    ("DEEPSEEK_API_KEY",),
    takes_json_schema=False,
    takes_only_max_tokens=True,
)

_HOSTED = (
    OPENAI,
    DEEPSEEK,
    Vendor(
        "anthropic", "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), reads_names=False, takes_empty_text=False
    ),
    Vendor(
        "google",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GOOGLE_GEMINI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
        takes_empty_text=False,
    ),
    Vendor("groq", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",), reads_names=False),
    Vendor(
        "mistral",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        reads_names=False,
        takes_stream_options=False,
        takes_only_max_tokens=True,
    ),
    Vendor("together", "https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
    Vendor("cohere", "https://api.cohere.ai/compatibility/v1", ("COHERE_API_KEY",), takes_empty_text=False),
    Vendor("cerebras", "https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",), reads_names=False),
)
_BY_HOST = {urlsplit(vendor.base_url or "").hostname: vendor for vendor in _HOSTED}
_BY_API_TYPE = {vendor.name: vendor for vendor in (*_HOSTED, AZURE, OLLAMA, BEDROCK, EMBEDDED)}
_ALIASES = {"open_ai": OPENAI, "responses": OPENAI, "azure_ad": AZURE, "gemini": _BY_API_TYPE["google"]}


def vendor_named(api_type: str | None, *, has_url: bool) -> Vendor:
    """Look up the vendor for an `api_type`.

    Args:
        api_type: The entry's value. None means OpenAI.
        has_url: Whether the entry has a `base_url`. If so, an unknown type is taken as OpenAI-compatible, with a
            warning.

    Raises:
        ConfigError: If the type looks misspelt, or is unknown and there is no URL.
    """
    name = (api_type or "openai").lower()
    if vendor := _BY_API_TYPE.get(name) or _ALIASES.get(name):
        return vendor
    choices = [*_BY_API_TYPE, "responses"]
    if close := difflib.get_close_matches(name, choices, n=1, cutoff=0.8):
        raise ConfigError(f"api_type {api_type!r} is not known. Did you mean {close[0]!r}?")
    if not has_url:
        raise ConfigError(
            f"api_type {api_type!r} is not known. Use one of {', '.join(choices)}; "
            "or give the base_url of an OpenAI-compatible server; or name your own model_client_cls."
        )
    warnings.warn(f"api_type {api_type!r} is not known, so base_url is taken to be OpenAI-compatible.", stacklevel=2)
    return OPENAI


def vendor_at(base_url: str) -> Vendor:
    """The vendor whose host is in `base_url`, or `COMPATIBLE` for any other host."""
    return _BY_HOST.get(urlsplit(base_url).hostname, COMPATIBLE)
