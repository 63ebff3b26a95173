"""Which other sites' pages may call the API from a browser (CORS). They still need a token."""

import re
from collections.abc import Iterable

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from convo.runtime._errors import ConfigError

_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:\d{1,5})?/?")
_USUAL_PORTS = {"http": ":80", "https": ":443"}
_READABLE_HEADERS = ("Content-Disposition", "Retry-After", "WWW-Authenticate", "X-Should-Retry")


def allow_other_origins(app: FastAPI, origins: Iterable[str]) -> None:
    """Call this after the guard is added: a preflight has no token, and a page must be able to read a refusal."""
    if allowed := [_as_browsers_send(each) for each in ([origins] if isinstance(origins, str) else origins)]:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=allowed,
            allow_methods=("GET", "POST", "PUT", "DELETE"),
            allow_headers=("*",),  # OpenAI's client sends many of its own
            expose_headers=_READABLE_HEADERS,
        )


def _as_browsers_send(origin: object) -> str:
    if origin == "*":
        return "*"
    if not (isinstance(origin, str) and (parts := _ORIGIN.fullmatch(origin.strip().lower()))):
        raise ConfigError(
            f"{origin!r} is not an origin. Give a scheme, a host in ASCII and any port, with no path, such as "
            '"https://app.example.com" or "http://localhost:5173"; or "*" for every site.'
        )
    scheme, host, port = parts.groups("")
    return f"{scheme}://{host}{'' if port == _USUAL_PORTS.get(scheme) else port}"
