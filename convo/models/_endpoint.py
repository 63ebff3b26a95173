"""Turns a config entry and the environment into the address and credentials of a server."""

import hashlib
import inspect
import os
import re
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import Any
from urllib.parse import urlsplit

from convo.models import _vendors as vendors
from convo.models._config_text import require_variables
from convo.models._entry import CLOUD_SECRETS, Entry, is_placeholder
from convo.runtime._copying import SharedByCopies
from convo.runtime._errors import ConfigError
from convo.runtime._secrets import remember_secret

_NO_KEY = "not-needed"  # the SDK requires a key, even for a server that does not
_MIN_SECRET_LENGTH = 6


@dataclass(frozen=True)
class Endpoint(SharedByCopies):
    """A server's address and credentials. Entries with equal endpoints share their SDK clients."""

    vendor: vendors.Vendor
    base_url: str = field(repr=False)
    api_key: Any = field(repr=False)
    http_client: Any = None
    organization: str | None = None
    project: str | None = None
    # Set only for Azure's older, versioned routes.
    api_version: str | None = None
    azure_token: Any = field(default=None, repr=False)
    # Set only for Claude on Bedrock or Vertex: the arguments for the `anthropic` SDK's client.
    cloud: tuple[tuple[str, Any], ...] = field(default=(), repr=False)

    @cached_property
    def account(self) -> str:
        """A short tag that tells this account from others. The key cannot be recovered from it."""
        values = (self.api_key, self.organization, self.project, *(value for _, value in self.cloud))
        return hashlib.sha256(ascii([each for each in values if isinstance(each, str)]).encode()).hexdigest()[:6]

    @cached_property
    def speaks_messages(self) -> bool:
        """Whether the server speaks Anthropic's protocol, and not one of OpenAI's."""
        return self.vendor.dialect is not None and self.vendor.dialect.api == "messages"

    def unversioned(self) -> "Endpoint":
        """This endpoint, moved from Azure's versioned routes, if it is on those, to the one that has Responses."""
        if not self.api_version:
            return self
        key = self.api_key or self.azure_token
        return replace(self, base_url=_azure_v1_url(self.base_url), api_key=key, api_version=None, azure_token=None)

    @cached_property
    def host(self) -> str:
        """The host and port, which are safe to show."""
        return host_of(self.base_url)

    @property
    def has_async_client(self) -> bool:
        """Whether the entry brought its own `http_client`, and that client is async."""
        return self.http_client is not None and inspect.iscoroutinefunction(self.http_client.send)


@lru_cache(maxsize=256)
def host_of(url: str) -> str:
    """The host and port, without the user, password or query, any of which may be secret."""
    return urlsplit(url).netloc.rpartition("@")[2]


def resolve(entry: Entry) -> Endpoint:
    """Return the endpoint of `entry`, taking what it lacks from the environment and the vendor's defaults.

    Raises:
        ConfigError: If a key, an address or a `${NAME}` variable that it needs is missing.
    """
    return _first_equal(_resolve(entry))


@lru_cache(maxsize=256)
def _first_equal(endpoint: Endpoint) -> Endpoint:
    """Each call looks its endpoint up in several caches, which find the very same object soonest."""
    return endpoint


def _resolve(entry: Entry) -> Endpoint:
    if is_placeholder(entry.base_url or ""):
        raise ConfigError("base_url is not an address; it must start with http:// or https://")
    vendor = vendors.vendor_named(entry.api_type, has_url=entry.base_url is not None)
    base_url = require_variables(entry.base_url)
    if vendor is vendors.AZURE:
        return _resolve_azure(entry, base_url or require_variables(entry.azure_endpoint))
    if cloud := _cloud_of(entry, vendor, base_url):
        return _resolve_bedrock(entry, base_url) if cloud is vendors.BEDROCK else _resolve_vertex(entry, base_url)
    if vendor is vendors.MESSAGES or (vendor is vendors.ANTHROPIC and not base_url):
        vendor, base_url, key = _resolve_messages(entry, base_url)
    elif vendor is vendors.OPENAI:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL") or str(vendor.base_url)
        vendor = vendors.vendor_at(base_url)
        key = _find_key(entry, (*vendor.key_variables, "OPENAI_API_KEY"))
    else:
        key = _find_key(entry, vendor.key_variables)
        base_url = _vendor_url(entry, vendor, base_url, key)
    if not key and vendor.needs_key:
        raise ConfigError(f"there is no API key; set {vendor.key_variables[0]}, or api_key in the entry")
    return Endpoint(vendor, base_url, key or _NO_KEY, entry.http_client, entry.organization, entry.project)


def secrets_of(entry: Entry) -> list[str]:
    """The values in `entry` to redact from a server's errors, including keys too short for the process-wide list."""
    values = [entry.api_key, entry.azure_ad_token, urlsplit(entry.base_url or "").password]
    values += map(entry.extras.get, CLOUD_SECRETS)
    for extras in (entry.default_headers, entry.extra_headers, entry.default_query, entry.extra_query):
        values += [str(value).removeprefix("Bearer ") for value in (extras or {}).values()]
    return [value for value in values if isinstance(value, str) and len(value) >= _MIN_SECRET_LENGTH]


def _find_key(entry: Entry, variables: tuple[str, ...]) -> Any:
    key = require_variables(entry.api_key) or _variable(*variables)
    if isinstance(key, str):
        key = key.strip()
        remember_secret(key)
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("the API key holds a character that no key has; copy it again")
    return key


def _vendor_url(entry: Entry, vendor: vendors.Vendor, base_url: str | None, key: Any) -> str:
    if vendor is vendors.OLLAMA and (host := base_url or entry.client_host):
        root = host.rstrip("/").removesuffix("/v1")
        return f"{root}/v1" if "://" in root else f"http://{root}/v1"
    if vendor is vendors.BEDROCK:
        region = entry.aws_region or os.environ.get("AWS_REGION")
        if not key or not (base_url or region):
            raise ConfigError(
                "models other than Claude are reached at Bedrock's OpenAI-compatible endpoint, which takes no AWS "
                "access keys; set api_key to a Bedrock API key and give aws_region, or use a model_client_cls"
            )
        return base_url or f"https://bedrock-runtime.{region}.amazonaws.com/openai/v1"
    return base_url or vendor.base_url or ""


def _resolve_messages(entry: Entry, base_url: str | None) -> tuple[vendors.Vendor, str, Any]:
    """The vendor, address and key of a server with Anthropic's protocol. Its `base_url` may end in /v1 or not."""
    address = base_url or os.environ.get("ANTHROPIC_BASE_URL") or str(vendors.ANTHROPIC.base_url)
    address = re.sub(r"(/v1(/messages)?)?/*(\?|$)", r"/v1\3", address, count=1)
    host = vendors.vendor_at(address)
    if host is vendors.ANTHROPIC:
        return vendors.ANTHROPIC_MESSAGES, address, _find_key(entry, host.key_variables)
    vendor = vendors.OLLAMA_MESSAGES if host is vendors.OLLAMA else vendors.MESSAGES
    return vendor, address, _find_key(entry, (vendor if host is vendors.COMPATIBLE else host).key_variables)


def _cloud_of(entry: Entry, vendor: vendors.Vendor, base_url: str | None) -> vendors.Vendor | None:
    """The cloud on which this entry reaches Claude, if it does."""
    if vendor is vendors.VERTEX_CLAUDE:
        return vendor
    if vendor is vendors.BEDROCK:
        is_gateway = base_url and _find_key(entry, vendor.key_variables)  # which speaks OpenAI's protocol
        return vendor if re.search(r"anthropic\.|claude|^arn:", entry.model) and not is_gateway else None
    if vendor is not vendors.ANTHROPIC or _find_key(entry, vendor.key_variables):
        return None
    # AutoGen's Anthropic client goes to a cloud if it has that cloud's settings and no key.
    if entry.aws_region or _setting(entry, "aws_access_key", "aws_profile_name"):
        return vendors.BEDROCK
    return vendors.VERTEX_CLAUDE if _setting(entry, "gcp_project_id", "gcp_region") else None


def _resolve_bedrock(entry: Entry, base_url: str | None) -> Endpoint:
    """What the entry leaves out, the SDK finds as AWS's own tools do."""
    region = require_variables(entry.aws_region) or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    keys = {name: _setting(entry, name) for name in ("aws_access_key", "aws_secret_key", "aws_session_token")}
    keys["aws_profile"] = _setting(entry, "aws_profile_name")
    if not any(keys.values()):
        keys["api_key"] = _find_key(entry, vendors.BEDROCK.key_variables)
    base_url = base_url or _variable("ANTHROPIC_BEDROCK_BASE_URL")
    address = base_url or f"https://bedrock-runtime.{region or 'REGION'}.amazonaws.com"
    arguments = keys | {"aws_region": region, "base_url": base_url}
    return Endpoint(vendors.BEDROCK_CLAUDE, address, None, entry.http_client, cloud=tuple(arguments.items()))


def _resolve_vertex(entry: Entry, base_url: str | None) -> Endpoint:
    if "claude" not in require_variables(entry.model):
        raise ConfigError('api_type "vertex" reaches only Claude; for Gemini, use api_type "google"')
    project = _setting(entry, "gcp_project_id", "project_id")
    if not (project := project or _variable("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")):
        raise ConfigError("no project is named; set gcp_project_id in the entry, or GOOGLE_CLOUD_PROJECT")
    region = _setting(entry, "gcp_region", "location") or _variable("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")
    base_url = base_url or _variable("ANTHROPIC_VERTEX_BASE_URL")
    arguments = {
        "project_id": project,
        "region": region or "global",
        "access_token": _setting(entry, "gcp_auth_token"),
        "credentials": _setting(entry, "credentials"),
        "base_url": base_url,
    }
    address = base_url or "https://aiplatform.googleapis.com"
    return Endpoint(vendors.VERTEX_CLAUDE, address, None, entry.http_client, cloud=tuple(arguments.items()))


def _setting(entry: Entry, *names: str) -> Any:
    """The value of the first of these settings that the entry has, or None."""
    value = require_variables(next(filter(None, map(entry.extras.get, names)), None))
    if names[0] in CLOUD_SECRETS:
        remember_secret(value)
    return value


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _resolve_azure(entry: Entry, base_url: str | None) -> Endpoint:
    base_url = (base_url or os.environ.get("AZURE_OPENAI_ENDPOINT") or "").rstrip("/")
    if not base_url:
        raise ConfigError(
            "an azure entry needs base_url or AZURE_OPENAI_ENDPOINT, such as https://NAME.openai.azure.com"
        )
    token: Any = entry.azure_ad_token_provider or require_variables(entry.azure_ad_token)
    if token == "DEFAULT":
        token = _default_azure_credential()
    key = None if token else _find_key(entry, vendors.AZURE.key_variables)
    token = token or (None if key else os.environ.get("AZURE_OPENAI_AD_TOKEN"))
    remember_secret(token)
    if not key and not token:
        raise ConfigError("there is no API key; set AZURE_OPENAI_API_KEY, or api_key in the entry")
    version = entry.api_version or os.environ.get("OPENAI_API_VERSION")
    if version and not base_url.endswith("/openai/v1"):
        return Endpoint(vendors.AZURE, base_url, key, entry.http_client, api_version=version, azure_token=token)
    return Endpoint(vendors.AZURE, _azure_v1_url(base_url), key or token, entry.http_client)


def _azure_v1_url(base_url: str) -> str:
    root = base_url.partition("/openai/deployments")[0].removesuffix("/v1").removesuffix("/openai")
    return f"{root}/openai/v1"


@cache
def _default_azure_credential() -> Any:
    import importlib

    try:
        identity = importlib.import_module("azure.identity")
    except ModuleNotFoundError:
        raise ConfigError('azure_ad_token_provider "DEFAULT" needs a package: pip install azure-identity') from None
    scope = "https://cognitiveservices.azure.com/.default"
    return identity.get_bearer_token_provider(identity.DefaultAzureCredential(), scope)
