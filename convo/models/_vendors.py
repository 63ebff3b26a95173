"""The vendors: where each one is, which variable holds its key, its dialect, and how it words its refusals.

To add a vendor, add an entry to `VENDORS`, and its rules to tests/support/vendor_rules.py.
"""

import difflib
import re
import warnings
from dataclasses import dataclass, field, replace
from functools import cache
from urllib.parse import urlsplit

from convo.models import _dialects as dialects
from convo.models._dialects import CAUTIOUS, Dialect, Wordings
from convo.runtime._copying import SharedByCopies
from convo.runtime._errors import ConfigError

_OLLAMA_TAG = re.compile(r":(latest|[\dx.]+[bm])\b")


@dataclass(frozen=True, eq=False)
class Vendor(SharedByCopies):
    """A service that answers for models.

    Attributes:
        name: Its `api_type`.
        base_url: Its default address.
        key_variables: The environment variables that may hold its key, in order of preference.
        dialect: What it demands of a request. None if it runs models of every kind, so that the model's name decides.
        wordings: How it words its failures.
        needs_key: Whether an entry with no key is an error.
        is_free: Whether its calls cost nothing, whatever a price list says of the model.
        example_model: One of its models, for a hint.
    """

    name: str
    base_url: str | None = None
    key_variables: tuple[str, ...] = ()
    dialect: Dialect | None = field(default=CAUTIOUS, repr=False)
    wordings: Wordings = field(default=Wordings(), repr=False)
    needs_key: bool = True
    is_free: bool = False
    example_model: str = "MODEL"

    def dialect_for(self, model: str) -> Dialect:
        """What this vendor demands of a request for `model`."""
        if self.dialect is None:
            return next((each for name, each in dialects.BY_MODEL_NAME if re.search(name, model.lower())), CAUTIOUS)
        if self in (OPENAI, AZURE) and re.match(r"o\d|gpt-[5-9]", model):
            return self.dialect.but(token_limit="max_completion_tokens")
        return self.dialect

    def charges_for(self, model: str) -> bool:
        """False if calls to `model` cost nothing. A tag such as `:8b` shows Ollama, whatever its port."""
        return not (self.is_free or (self is COMPATIBLE and _OLLAMA_TAG.search(model)))


OPENAI = Vendor(
    "openai",
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    dialects.GPT.but(shows_schema=True),
    Wordings(
        overflow=r"context[ _]length[ _]exceeded|maximum context length|exceeds the context window",
        oversize=r"request too large",
        unavailable=r"insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit_reached"
        r"|organization_usage_limit_exceeded|spend_limit_exceeded|invalid_api_key",
        filtered=r"\bcontent_filter\b|\b(content_policy_violation|cyber_policy|bio_policy)\b|violating our usage polic",
        rejected=r"\binvalid_(prompt|request_error|image\w*|base64_image)|\bimage_(too|parse|file|content)_",
        filtered_finish=r"^content_filter",
    ),
)
AZURE = Vendor("azure", None, ("AZURE_OPENAI_API_KEY",), OPENAI.dialect, example_model="DEPLOYMENT")
EMBEDDED = Vendor("local", needs_key=False)
# Any other server that speaks OpenAI's protocol. Like the SDK, it falls back on OpenAI's variable for its key.
# The wordings are those of llama.cpp, vLLM, LM Studio, LiteLLM, Kimi, MiniMax, Copilot and Alibaba.
COMPATIBLE = Vendor(
    "openai_compatible",
    None,
    ("OPENAI_API_KEY",),
    None,
    Wordings(
        overflow=r"exceed_context_size|exceeds the available context size|longer than the maximum model length"
        r"|greater than the context length|context size has been exceeded|loaded with context length of only"
        r"|context.?window.?exceed|exceeded model token limit|token count of \d+ exceeds|range of input length",
        failed_finish=r"^abort|^error|error$|^timeout",
    ),
    needs_key=False,
)
OLLAMA = Vendor(
    "ollama",
    "http://localhost:11434/v1",
    ("OLLAMA_API_KEY",),
    CAUTIOUS.but(token_limit="max_tokens"),
    Wordings(overflow=r"prompt too long|input length exceeds"),
    needs_key=False,
    is_free=True,
)
OLLAMA_MESSAGES = replace(OLLAMA, dialect=dialects.MESSAGES)
# Anthropic's OpenAI-compatible layer.
ANTHROPIC = Vendor(
    "anthropic",
    "https://api.anthropic.com/v1",
    ("ANTHROPIC_API_KEY",),
    dialects.CLAUDE,
    Wordings(
        overflow=r"prompt is too long|exceed context limit|\brequest_too_large",
        unavailable=r"\b(billing|authentication|permission|not_found)_error|credit balance is too low",
        transient=r"\boverloaded_error",
        failed_finish=r"^schema_enforcement_failed",
        cut_finish=r"^(max_tokens|model_context_window_exceeded)",
        filtered_finish=r"^refusal",
    ),
    example_model="claude-sonnet-4-6",
)
ANTHROPIC_MESSAGES = replace(ANTHROPIC, dialect=dialects.MESSAGES)
# Any other server that speaks Anthropic's protocol.
MESSAGES = Vendor("messages", None, ANTHROPIC.key_variables, dialects.MESSAGES, needs_key=False)
# Bedrock's OpenAI-compatible endpoint, which has neither Claude nor Nova.
BEDROCK = Vendor(
    "bedrock",
    None,
    ("AWS_BEARER_TOKEN_BEDROCK",),
    None,
    Wordings(
        overflow=r"input is too long|exceed model maximum|too many input tokens",
        rejected=r"\bvalidationException",
        failed_finish=r"^malformed_",
        filtered_finish=r"^guardrail_intervened",
    ),
)
BEDROCK_CLAUDE = replace(BEDROCK, dialect=dialects.MESSAGES.but(cache_marker="blocks"), needs_key=False)
VERTEX_CLAUDE = Vendor("vertex", dialect=BEDROCK_CLAUDE.dialect, needs_key=False)
GOOGLE = Vendor(
    "google",
    "https://generativelanguage.googleapis.com/v1beta/openai",
    ("GOOGLE_GEMINI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
    dialects.GEMINI.but(first_call_needs=dialects.UNSIGNED_CALL),
    Wordings(
        overflow=r"exceeds the maximum number of tokens",
        unavailable=r"API key not valid|pass a valid API key|\wPerDay",
        failed_finish=r"malformed_(function_call|response)|unexpected_tool_call|^function_call_filter",
        filtered_finish=r"^(safety|recitation|blocklist|prohibited_content|spii|model_armor)",
    ),
    example_model="gemini-flash-latest",
)

VENDORS = (
    OPENAI,
    AZURE,
    ANTHROPIC,
    MESSAGES,
    BEDROCK,
    VERTEX_CLAUDE,
    GOOGLE,
    Vendor(
        "mistral",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        dialects.MISTRAL.but(token_limit="max_tokens", stream_options=False),
        Wordings(overflow=r"too large for model with \d+ maximum context", cut_finish=r"^model_length"),
        example_model="mistral-large-latest",
    ),
    Vendor(
        "deepseek",
        "https://api.deepseek.com/v1",
        ("DEEPSEEK_API_KEY",),
        CAUTIOUS.but(
            prefill=False, calling_message_needs=dialects.NO_REASONING, token_limit="max_tokens", response_format="json"
        ),
        Wordings(filtered=r"content exists risk", failed_finish=r"^insufficient_system_resource"),
        example_model="deepseek-v4-pro",
    ),
    Vendor(
        "groq",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        CAUTIOUS.but(names=False, returned_fields=frozenset({"reasoning"})),
        Wordings(
            overflow=r"reduce the length of the messages",
            transient=r"\b(tool_use_failed|output_parse_failed|json_validate_failed)\b",
        ),
        example_model="openai/gpt-oss-120b",
    ),
    Vendor(
        "together",
        "https://api.together.xyz/v1",
        ("TOGETHER_API_KEY",),
        wordings=Wordings(overflow=r"longer than the model's context length|`inputs` tokens \+ `max_new_tokens`"),
    ),
    Vendor(
        "cohere",
        "https://api.cohere.ai/compatibility/v1",
        ("COHERE_API_KEY", "CO_API_KEY"),
        CAUTIOUS.but(empty_text=False),
        Wordings(overflow=r"too many tokens(?!,| per)"),  # Bedrock throttles with "Too many tokens, please wait"
    ),
    Vendor("cerebras", "https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",), CAUTIOUS.but(names=False)),
    Vendor("xai", "https://api.x.ai/v1", ("XAI_API_KEY",), wordings=Wordings(overflow=r"maximum prompt length")),
    Vendor(
        "openrouter",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        None,
        Wordings(filtered=r"your input was flagged"),
        example_model="openrouter/auto",
    ),
    OLLAMA,
    EMBEDDED,
)

_BY_HOST = {urlsplit(each.base_url).hostname: each for each in VENDORS if each.base_url and each is not OLLAMA}
_BY_API_TYPE = {vendor.name: vendor for vendor in VENDORS}
_ALIASES = {"open_ai": OPENAI, "responses": OPENAI, "azure_ad": AZURE, "gemini": GOOGLE}


def find_vendor(api_type: str) -> Vendor | None:
    """The vendor with this `api_type`, in any letter case, or None."""
    return _BY_API_TYPE.get(api_type.lower()) or _ALIASES.get(api_type.lower())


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
    if vendor := find_vendor(name):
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
    """The vendor whose host is in `base_url`, or `COMPATIBLE` for any other. Ollama is known by its port."""
    address = urlsplit(base_url)
    if address.netloc.endswith(":11434"):
        return OLLAMA
    if (address.hostname or "").endswith(".api.openai.com"):  # a regional host
        return OPENAI
    return _BY_HOST.get(address.hostname, COMPATIBLE)


def is_worded_as(kind: str, text: str) -> bool:
    """Whether `text` holds any vendor's wording of `kind`, a field of `Wordings`."""
    return _pattern_for(kind).search(text) is not None


@cache
def _pattern_for(kind: str) -> re.Pattern[str]:
    patterns = filter(None, (getattr(vendor.wordings, kind) for vendor in (*VENDORS, COMPATIBLE)))
    return re.compile("|".join(patterns), re.IGNORECASE)
