"""The usual request, made without the `openai` SDK, whose import takes longer than all else before a first reply."""

import os
from functools import lru_cache

import httpx2

from convo.models._config_text import require_variables
from convo.models._endpoint import Endpoint
from convo.models._entry import Entry
from convo.version import __version__

_READ_BY_THE_SDK = ("OPENAI_CUSTOM_HEADERS", "OPENAI_LOG")


def is_usual(endpoint: Endpoint, entry: Entry) -> bool:
    """Whether there is nothing to it but an address, a key, headers and a time limit."""
    return _is_usual(endpoint) and not entry.query and isinstance(entry.timeout, float | None)


def request_for(
    pool: httpx2.Client | httpx2.AsyncClient, endpoint: Endpoint, entry: Entry, path: str, content: bytes
) -> httpx2.Request:
    url, headers = _address(endpoint, path)
    if own := entry.headers:
        headers = headers.copy()
        for name, value in require_variables(own).items():
            headers[name] = value
    timeout = pool.timeout if entry.timeout is None else httpx2.Timeout(entry.timeout)
    return httpx2.Request(
        "POST", url, headers=headers, cookies=pool.cookies, content=content, extensions={"timeout": timeout.as_dict()}
    )


@lru_cache(maxsize=256)
def _is_usual(endpoint: Endpoint) -> bool:
    return (
        isinstance(endpoint.api_key, str)
        and endpoint.http_client is None
        and endpoint.api_version is None
        and not {"?", "#"} & set(endpoint.base_url)
        and not any(map(os.environ.get, _READ_BY_THE_SDK))
    )


@lru_cache(maxsize=256)
def _address(endpoint: Endpoint, path: str) -> tuple[httpx2.URL, httpx2.Headers]:
    headers = {
        "Accept": "application/json",
        "Accept-Encoding": "gzip, deflate",
        "Authorization": f"Bearer {endpoint.api_key}",
        "Content-Type": "application/json",
        "OpenAI-Organization": endpoint.organization or os.environ.get("OPENAI_ORG_ID"),
        "OpenAI-Project": endpoint.project or os.environ.get("OPENAI_PROJECT_ID"),
        "User-Agent": f"convo/{__version__}",
    }
    given = {name: value for name, value in headers.items() if value}
    return httpx2.URL(endpoint.base_url.removesuffix("/") + path), httpx2.Headers(given)
