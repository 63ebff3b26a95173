"""The connections to model servers. Every agent shares them, and the one TLS context, which is slow to make."""

import atexit
import os
import ssl
from functools import cache
from typing import Any

import httpx2

DEFAULT_TIMEOUT_SECONDS = 600

_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


@cache
def sync_pool() -> httpx2.Client:
    pool = httpx2.Client(**pool_settings(connect_seconds=5))
    atexit.register(pool.close)
    return pool


def pool_settings(*, connect_seconds: float) -> dict[str, Any]:
    timeout = httpx2.Timeout(DEFAULT_TIMEOUT_SECONDS, connect=connect_seconds)
    return {"verify": _tls(), "limits": _LIMITS, "timeout": timeout, "follow_redirects": True}


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


if hasattr(os, "register_at_fork"):  # parent and child would read each other's replies
    os.register_at_fork(after_in_child=sync_pool.cache_clear)
