"""Sends Messages API requests to Claude on Bedrock or Vertex, through the `anthropic` SDK, which signs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import httpx2

from convo.models._connections import sync_http_client
from convo.models._endpoint import Endpoint
from convo.models._entry import Entry
from convo.runtime._errors import ConfigError
from convo.runtime._imports import require
from convo.runtime._secrets import redact, remember_secret

_CLIENTS = {"bedrock": "AnthropicBedrock", "vertex": "AnthropicVertex"}
_SIGNERS = {"bedrock": "boto3", "vertex": "google.auth"}
_HOW_TO_SIGN_IN = {
    "bedrock": "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK",
    "vertex": "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS",
}
_MAX_CACHED_CLIENTS = 1024


class CloudSender(NamedTuple):
    """Sends `body`. Like an HTTP client, it returns a response of any status, or raises `httpx2.RequestError`."""

    endpoint: Endpoint
    entry: Entry
    body: dict[str, Any]

    def send(self) -> httpx2.Response:
        """Return the response. A stream is of server-sent events, on Bedrock too."""
        client = _client(self.endpoint, sync_http_client(self.endpoint))
        with self._as_http() as responses:
            responses.append(client.post("/v1/messages", **self._post_arguments()))
        return responses[0]

    async def a_send(self, pool: httpx2.AsyncClient) -> httpx2.Response:
        """The async form of `send`. It uses `pool` unless the entry has its own `http_client`."""
        client = _client(self.endpoint, self.endpoint.http_client or pool)
        with self._as_http() as responses:
            responses.append(await client.post("/v1/messages", **self._post_arguments()))
        return responses[0]

    def _post_arguments(self) -> dict[str, Any]:
        options = self.entry.sdk_options()
        return {"body": self.body, "cast_to": httpx2.Response, "stream": "stream" in self.body, "options": options}

    @contextmanager
    def _as_http(self) -> Iterator[list[httpx2.Response]]:
        """Undo the SDK's errors, so that callers get the same errors from every vendor."""
        import anthropic

        responses: list[httpx2.Response] = []
        try:
            yield responses
        except anthropic.APIStatusError as error:
            sent = error.request.headers  # the SDK may have found these tokens itself, and an error may quote them
            remember_secret(sent.get("x-amz-security-token"))
            remember_secret(sent.get("authorization", "").partition("Bearer ")[2])
            responses.append(error.response)
        except anthropic.APIConnectionError as error:
            kind: type[httpx2.RequestError]
            kind = httpx2.ReadTimeout if isinstance(error, anthropic.APITimeoutError) else httpx2.ConnectError
            if isinstance(error.__cause__, httpx2.RequestError):  # a budget needs to know if the server was reached
                kind = type(error.__cause__)
            raise kind(str(error.__cause__ or error), request=error.request) from None
        except Exception as error:  # each cloud's library has errors of its own for missing credentials
            advice = _HOW_TO_SIGN_IN[self.endpoint.vendor.name]
            raise ConfigError(f"the request could not be signed ({redact(str(error))}); {advice}") from None


@lru_cache(maxsize=_MAX_CACHED_CLIENTS)
def _client(endpoint: Endpoint, http_client: Any) -> Any:
    cloud, is_async = endpoint.vendor.name, isinstance(http_client, httpx2.AsyncClient)
    anthropic = require("anthropic", extra=cloud, purpose=f"Claude on {cloud.title()}")
    require(_SIGNERS[cloud], extra=cloud, purpose=f"Claude on {cloud.title()}")
    client_class = getattr(anthropic, ("Async" if is_async else "") + _CLIENTS[cloud])
    # With any middleware, the Bedrock client turns AWS's binary frames into server-sent events.
    middleware = [_a_pass_on if is_async else _pass_on]
    try:
        return client_class(
            **dict(endpoint.cloud), http_client=http_client, max_retries=0, middleware=middleware, open_telemetry=False
        )
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _pass_on(request: Any, call_next: Any) -> Any:
    return call_next(request)


async def _a_pass_on(request: Any, call_next: Any) -> Any:
    return await call_next(request)
