"""What a request passes before any route sees it: its token, the rate limit and the body limit.

A path needs a token unless it is listed here, so that a new route cannot be left open by mistake.
"""

import hashlib
import hmac
import math
import os
import re
import secrets
import sys
import time
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from convo.runtime._errors import ConfigError
from convo.runtime._limits import limits, past_limit
from convo.runtime._secrets import remember_secret
from convo.service import _metrics
from convo.service._errors import Refusal, log_fault

_OPEN_PATHS = re.compile(r"/?|/page/[^/]+|/health|/openapi\.json")
_UPLOAD_PATHS = re.compile(r"/sessions/[^/]+/files/")
_TOKENS_VARIABLE = "CONVO_API_TOKENS"
# Each start generates a new token. They share one owner, so that runs stay visible after a restart.
_OWNER_OF_GENERATED = "generated"


class Tokens:
    def __init__(self, given: Iterable[str] | None) -> None:
        self._generated: str | None = None
        if given is None and not os.environ.get(_TOKENS_VARIABLE):
            self._generated = secrets.token_urlsafe(32)
            given = [self._generated]
        listed = os.environ[_TOKENS_VARIABLE] if given is None else given
        tokens = [each.strip() for each in (listed.split(",") if isinstance(listed, str) else listed) if each.strip()]
        if not tokens or not all(re.fullmatch(r"[!-~]+", token) for token in tokens):
            raise ConfigError(
                f"Give one or more tokens (in {_TOKENS_VARIABLE}, with commas between), in ASCII with no spaces."
            )
        for token in tokens:
            remember_secret(token)
        self._is_unshown = self._generated is not None
        self._digests = list(map(_digest, tokens))

    def show_generated(self) -> None:
        if self._is_unshown:
            self._is_unshown = False
            print(
                f"{_TOKENS_VARIABLE} is not set, so this token was made: {self._generated}", file=sys.stderr, flush=True
            )

    def owner(self, authorization: str) -> str | None:
        scheme, _, token = authorization.partition(" ")
        digest = _digest(token.strip())
        matches = [hmac.compare_digest(digest, known) for known in self._digests]
        if scheme.lower() != "bearer" or not any(matches):
            return None
        return _OWNER_OF_GENERATED if self._generated else digest


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens, requests_per_minute: int) -> None:
        self._app = app
        self._tokens = tokens
        self._per_minute = requests_per_minute
        self._allowances: dict[str, tuple[float, float]] = {}  # by owner: the requests left, and as of when

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        self._tokens.show_generated()  # a mounted app has no start-up at which to do so
        began, has_answered = time.perf_counter(), False

        async def answer(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered = True
                route = getattr(scope.get("route"), "path", "other")
                _metrics.requests.labels(route, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        try:
            path = _path_in_app(scope)
            is_upload = scope.get("method") == "PUT" and _UPLOAD_PATHS.match(path)
            limit = "attachment_bytes" if is_upload else "request_bytes"
            if not _OPEN_PATHS.fullmatch(path):
                scope["convo.owner"] = self._admit(Headers(scope=scope), limit)
            await self._app(scope, _limited(receive, limit), answer)
        except Exception as error:
            if not isinstance(error, Refusal):
                log_fault("A request", error)
            if not has_answered:
                refusal = error if isinstance(error, Refusal) else Refusal(500, "The server's log has the details.")
                await refusal.response()(scope, receive, answer)

    def _admit(self, headers: Headers, limit: str) -> str:
        if (owner := self._tokens.owner(headers.get("authorization", ""))) is None:
            advice = "Send a valid token, in the header Authorization: Bearer TOKEN."
            raise Refusal(401, advice, headers={"WWW-Authenticate": "Bearer"})
        self._spend_request(owner)
        if (length := headers.get("content-length", "")).isdecimal():
            _check_size(int(length), limit)
        return owner

    def _spend_request(self, owner: str) -> None:
        now, per_second = time.monotonic(), self._per_minute / 60
        left, then = self._allowances.get(owner, (self._per_minute, now))
        left = min(left + (now - then) * per_second, self._per_minute)
        if left < 1:
            problem = f"This token may make {self._per_minute} requests a minute. Slow down, or raise that limit."
            raise Refusal(429, problem, headers={"Retry-After": str(math.ceil((1 - left) / per_second))})
        self._allowances[owner] = left - 1, now


def _path_in_app(scope: Scope) -> str:
    """The path as the router reads it: without the prefix of a mount or a proxy, if it has that."""
    path: str = scope["path"]
    rest = path.removeprefix(scope.get("root_path", ""))
    return rest if rest[:1] in ("", "/") else path


def _limited(receive: Receive, limit: str) -> Receive:
    """Count the body's bytes as they arrive, since a chunked body does not declare its length."""
    size = 0

    async def receive_within_limit() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        _check_size(size, limit)
        return message

    return receive_within_limit


def _check_size(size: int, limit: str) -> None:
    if size > getattr(limits, limit):
        raise Refusal(413, str(past_limit("The request", limit)))
