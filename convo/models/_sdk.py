"""Sends requests through the `openai` SDK, for the settings that only it supports."""

from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2
import openai

from convo.models._connections import sync_http_client
from convo.models._endpoint import Endpoint
from convo.models._entry import Entry
from convo.runtime._drive import await_if_needed

_MAX_CACHED_CLIENTS = 1024


class SdkSender(NamedTuple):
    """Sends `content`, an encoded JSON body, to `path`. `model` names the deployment on Azure's versioned routes."""

    endpoint: Endpoint
    entry: Entry
    path: str
    model: str
    content: bytes

    def send(self) -> httpx2.Response:
        """Return the successful response with its body unread, or raise the SDK's error."""
        response: httpx2.Response = sync_client(self.endpoint).post(self._full_path(), **self._post_arguments())
        return response

    async def a_send(self, pool: httpx2.AsyncClient) -> httpx2.Response:
        """The async form of `send`. It uses `pool` unless the entry has its own `http_client`."""
        client = _async_client(self.endpoint, self.endpoint.http_client or pool)
        response: httpx2.Response = await client.post(self._full_path(), **self._post_arguments())
        return response

    def _full_path(self) -> str:
        """The path with Azure's deployment in it, which the SDK adds only to a body that it encodes itself."""
        endpoint = self.endpoint
        if endpoint.api_version and self.path == "/chat/completions" and "/deployments" not in endpoint.base_url:
            return f"/deployments/{quote(self.model, safe='')}{self.path}"
        return self.path

    def _post_arguments(self) -> dict[str, Any]:
        options = self.entry.sdk_options() | {"security": {"bearer_auth": True}}  # else the SDK may send an admin key
        return {"content": self.content, "cast_to": httpx2.Response, "stream": True, "options": options}


def sync_client(endpoint: Endpoint) -> openai.OpenAI:
    """The shared SDK client for `endpoint`, with retries off."""
    return _sync_client(endpoint, sync_http_client(endpoint))


@lru_cache(maxsize=_MAX_CACHED_CLIENTS)
def _sync_client(endpoint: Endpoint, http_client: Any) -> openai.OpenAI:
    client_class = openai.AzureOpenAI if endpoint.api_version else openai.OpenAI
    return client_class(**_arguments(endpoint), http_client=http_client)


@lru_cache(maxsize=_MAX_CACHED_CLIENTS)
def _async_client(endpoint: Endpoint, http_client: Any) -> openai.AsyncOpenAI:
    client_class = openai.AsyncAzureOpenAI if endpoint.api_version else openai.AsyncOpenAI
    arguments = _arguments(endpoint)
    if callable(key := arguments["api_key"]):
        arguments["api_key"] = lambda: await_if_needed(key())
    return client_class(**arguments, http_client=http_client)


def _arguments(endpoint: Endpoint) -> dict[str, Any]:
    # Retries are ours, so that they can give way to the next entry.
    common = {"api_key": endpoint.api_key, "max_retries": 0}
    if not endpoint.api_version:
        account = {"organization": endpoint.organization, "project": endpoint.project}
        return common | account | {"base_url": endpoint.base_url}
    address = "base_url" if "/openai" in httpx2.URL(endpoint.base_url).path else "azure_endpoint"
    token = "azure_ad_token_provider" if callable(endpoint.azure_token) else "azure_ad_token"
    return common | {address: endpoint.base_url, "api_version": endpoint.api_version, token: endpoint.azure_token}
