"""Turns a config entry and the environment into the address and credentials of a server."""

import inspect
import os
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

from convo.models import _vendors as vendors
from convo.models._config_text import require_variables
from convo.models._entry import Entry
from convo.runtime._errors import ConfigError
from convo.runtime._secrets import remember_secret

_NO_KEY = "not-needed"  # the SDK requires a key, even for a server that does not
_MIN_SECRET_LENGTH = 6


@dataclass(frozen=True, slots=True)
class Endpoint:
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

    @property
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
    vendor = vendors.vendor_named(entry.api_type, has_url=entry.base_url is not None)
    base_url = require_variables(entry.base_url)
    if vendor is vendors.AZURE:
        return _resolve_azure(entry, base_url or require_variables(entry.azure_endpoint))
    if vendor is vendors.OPENAI:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL") or str(vendor.base_url)
        vendor = vendors.vendor_at(base_url)
        key = _find_key(entry, (*vendor.key_variables, "OPENAI_API_KEY"))
    else:
        key = _find_key(entry, vendor.key_variables)
        base_url = _vendor_url(entry, vendor, base_url, key)
    if not key and vendor.needs_key:
        raise ConfigError(f"there is no API key; set api_key in the entry, or {vendor.key_variables[0]}")
    return Endpoint(vendor, base_url, key or _NO_KEY, entry.http_client, entry.organization, entry.project)


def secrets_of(entry: Entry) -> list[str]:
    """The values in `entry` to redact from a server's errors, including keys too short for the process-wide list."""
    values = [entry.api_key, entry.azure_ad_token, urlsplit(entry.base_url or "").password]
    for extras in (entry.default_headers, entry.extra_headers, entry.default_query, entry.extra_query):
        values += [str(value).removeprefix("Bearer ") for value in (extras or {}).values()]
    return [value for value in values if isinstance(value, str) and len(value) >= _MIN_SECRET_LENGTH]


def _find_key(entry: Entry, variables: tuple[str, ...]) -> Any:
    key = require_variables(entry.api_key) or next(filter(None, map(os.environ.get, variables)), None)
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
                "convo reaches bedrock only through its OpenAI-compatible endpoint, which takes no AWS access keys; "
                "set api_key to a Bedrock API key and give aws_region, or use a model_client_cls"
            )
        return base_url or f"https://bedrock-runtime.{region}.amazonaws.com/openai/v1"
    return base_url or vendor.base_url or ""


def _resolve_azure(entry: Entry, base_url: str | None) -> Endpoint:
    base_url = (base_url or os.environ.get("AZURE_OPENAI_ENDPOINT") or "").rstrip("/")
    if not base_url:
        raise ConfigError("an azure entry needs base_url, such as https://NAME.openai.azure.com")
    token: Any = entry.azure_ad_token_provider or require_variables(entry.azure_ad_token)
    if token == "DEFAULT":
        token = _default_azure_credential()
    key = None if token else _find_key(entry, vendors.AZURE.key_variables)
    token = token or (None if key else os.environ.get("AZURE_OPENAI_AD_TOKEN"))
    remember_secret(token)
    if not key and not token:
        raise ConfigError("there is no API key; set api_key in the entry, or AZURE_OPENAI_API_KEY")
    version = entry.api_version or os.environ.get("OPENAI_API_VERSION")
    if version and not base_url.endswith("/openai/v1"):
        return Endpoint(vendors.AZURE, base_url, key, entry.http_client, api_version=version, azure_token=token)
    root = base_url.removesuffix("/v1").removesuffix("/openai")
    return Endpoint(vendors.AZURE, f"{root}/openai/v1", key or token, entry.http_client)


@cache
def _default_azure_credential() -> Any:
    import importlib

    try:
        identity = importlib.import_module("azure.identity")
    except ModuleNotFoundError:
        raise ConfigError('azure_ad_token_provider "DEFAULT" needs a package: pip install azure-identity') from None
    scope = "https://cognitiveservices.azure.com/.default"
    return identity.get_bearer_token_provider(identity.DefaultAzureCredential(), scope)
