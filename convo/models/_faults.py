"""Classifies failed model calls, and builds the error for when every entry has failed."""

import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any

from convo.models._vendors import is_worded_as
from convo.runtime._errors import ConvoError, LimitError, ModelError
from convo.runtime._secrets import redact

# Where an error object keeps the server's own words. Other fields may quote the request or the model.
_WORDS_UNDER = (
    "error", "errors", "message", "msg", "detail", "details", "code", "type", "status", "param", "loc",
    "metadata", "raw", "violations", "quotaId",
)  # fmt: skip
_PASSING_STATUSES = frozenset({408, 409, 429, *range(500, 600)}) - {501, 505}
_TIMEOUT_STATUSES = frozenset({408, 504, 524})  # a gateway gave up, while the model may have gone on
# By the names of their classes, since a custom client may use any HTTP library.
_NEVER_SENT = re.compile(r"(Connect|Write)(Error|Timeout)|ConnectionRefused|PoolTimeout|ProxyError|UnsupportedProtocol")
_CUT_OFF = re.compile(r"Timeout|Connection|Cancelled|ReadError|RemoteProtocol|IncompleteRead|ChunkedEncoding")
_MAX_CAUSES = 8
_MAX_WORDS_LENGTH = 4000
_MAX_CAUSE_LENGTH = 300


class FailureKind(Enum):
    """Why an attempt failed, which decides whether to retry, fall back, shorten the request or stop."""

    TRANSIENT = auto()  # worth another try at the same endpoint
    UNAVAILABLE = auto()  # the endpoint will refuse the next request too
    REJECTED = auto()  # only this request is at fault
    OVERFLOW = auto()  # the request is too long for the context window
    FILTERED = auto()  # a content filter refused the request


_ADVICE_BY_KIND = {
    FailureKind.OVERFLOW: "shorten the task or the system message, lower max_tokens, or use a larger context",
    FailureKind.FILTERED: "reword the request",
}
# By status, or by the class of an error that has none.
_ADVICE: dict[object, str] = {
    **dict.fromkeys((400, 422, 501), "change what it names in the entry or the request"),
    **dict.fromkeys((301, 302, 307, 308), "set base_url to the address that it redirects to"),
    401: "check api_key",
    403: "check that api_key may use this model",
    404: "check model and base_url",
    429: "set api_rate_limit, raise max_retries, or add a spare entry",
    "APITimeoutError": "raise timeout, or add a spare entry",
    "APIConnectionError": "check base_url, and that the server is running",
}


class BadReply(ModelError):
    """The server reported success, but sent no usable completion. `body` is its error object, if it sent one."""

    body: object = None


def error_in_reply(body: object) -> BadReply:
    """The error to raise for `body`, an error object that came in a successful response."""
    error = BadReply(f"the server sent an error in place of a completion: {_message_in(body) or body}")
    error.body = body
    return error


@dataclass(frozen=True)
class Failure:
    """One failed attempt at an entry.

    Attributes:
        label: What an error calls the entry.
        error: What the provider raised.
        secrets: Values to redact from whatever is shown.
    """

    label: str
    error: Exception
    secrets: Sequence[str]

    @property
    def status(self) -> int | None:
        """The HTTP status, or the one that an error inside a 200 names as its code."""
        code = self._body.get("code") if isinstance(self._body, dict) else None
        return getattr(self.error, "status_code", None) or (code if code in range(400, 600) else None)

    @cached_property
    def words(self) -> str:
        """All that the server said about the failure, codes included, for patterns to search."""
        own = [getattr(self.error, name, None) or "" for name in ("code", "type")]
        said = list(_words_in(self._body)) or [str(self.error)]
        return " ".join([*map(str, own), *said])[:_MAX_WORDS_LENGTH]

    @cached_property
    def kind(self) -> FailureKind:
        """The class of the failure, judged by the error's status and words."""
        status, words = self.status, self.words
        if status == 413 or is_worded_as("oversize", words) or (status != 429 and is_worded_as("overflow", words)):
            return FailureKind.OVERFLOW
        if is_worded_as("filtered", words):
            return FailureKind.FILTERED
        if not (_is_sdk_error(self.error) or isinstance(self.error, BadReply)):
            return FailureKind.REJECTED
        if is_worded_as("unavailable", words) or status in (401, 402, 403, 404):
            return FailureKind.UNAVAILABLE
        may_pass = status in _PASSING_STATUSES if status else not is_worded_as("rejected", words)
        if may_pass or is_worded_as("transient", words):
            return FailureKind.UNAVAILABLE if self._header("x-should-retry") == "false" else FailureKind.TRANSIENT
        return FailureKind.REJECTED

    @property
    def retry_after(self) -> float | None:
        """The seconds that the server asked us to wait, or None if it did not say."""
        for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            if re.fullmatch(r"\d+(\.\d+)?", value := self._header(header)):
                return float(value) * unit
        if delay := re.search(r"'retryDelay': '(\d+(\.\d+)?)s'", str(self._body)):  # Gemini sends no header
            return float(delay[1])
        from email.utils import mktime_tz, parsedate_tz

        date = parsedate_tz(self._header("retry-after"))
        return max(0.0, mktime_tz(date) - time.time()) if date else None

    @property
    def cause(self) -> str:
        """The reason for the failure, on one short line with no secrets."""
        error = self.error
        if status := getattr(error, "status_code", None):
            code, message = getattr(error, "code", None), _message_in(self._body) or str(self._body or "")
            text = (
                f"HTTP {status}"
                + (f" {code}" if code and str(code) not in (message, str(status)) else "")
                + f": {message}"
            )
        elif _is_sdk_error(error) or isinstance(error, ConvoError):
            text = f"{error} {error.__cause__ or ''}"
        else:
            text = f"{type(error).__name__}: {error}"
        return " ".join(redact(text, self.secrets).split())[:_MAX_CAUSE_LENGTH].rstrip(".: ")

    @property
    def advice(self) -> str:
        """What to change, or "" where the cause says so itself or nothing is known."""
        if self.kind in _ADVICE_BY_KIND:
            return _ADVICE_BY_KIND[self.kind]
        if self.kind is FailureKind.UNAVAILABLE and self.status not in (401, 403, 404):
            return "check the account's key, credit and quota"
        if self.status and self.status >= 500 and self.status not in _ADVICE:
            return "try later, or add a spare entry"
        return _ADVICE.get(self.status) or _ADVICE.get(type(self.error).__name__, "")

    @property
    def _body(self) -> Any:
        return getattr(self.error, "body", None)

    def _header(self, name: str) -> str:
        headers = getattr(getattr(self.error, "response", None), "headers", None)
        return str(headers.get(name, "")).strip() if headers else ""


def may_be_billed(error: BaseException) -> bool:
    """Whether a server may have worked on the attempt that ended in `error`: it was reached, and did not refuse."""
    if not isinstance(error, Exception):  # cancelled, or Ctrl-C
        return True
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__) and len(chain) < _MAX_CAUSES:
        chain.append(cause)
    names = " ".join(kind.__name__ for each in chain for kind in type(each).__mro__)
    if _NEVER_SENT.search(names):
        return False
    for each in chain:
        if (status := getattr(each, "status_code", None)) in range(300, 600):
            return status in _TIMEOUT_STATUSES
    return _is_sdk_error(error) or isinstance(error, BadReply | LimitError) or bool(_CUT_OFF.search(names))


def no_answer_error(failures: Sequence[Failure]) -> Exception:
    """Build an error that names each of `failures` with its cause, and can be caught as the last one's own error."""
    last = failures[-1]
    causes = "; ".join(
        f"{each.label}: {each.cause}" + (f" ({each.advice})" if each.advice else "") for each in failures
    )
    message = f"No model answered. {causes}."
    if not _is_sdk_error(last.error) and not isinstance(last.error, ConvoError):
        _redact_error_chain(last.error, last.secrets)
        last.error.add_note(message)  # a custom client raised it, so keep its traceback
        return last.error
    kind: type = type(last.error)
    error = _subclass_with_model_error(kind)(message)
    vars(error).update(_redacted_attributes(last), message=message)
    return error


@cache
def _subclass_with_model_error(kind: type) -> type[Exception]:
    bases: tuple[type, ...] = (kind,) if issubclass(kind, ModelError) else (kind, ModelError)
    if kind.__name__ == "APITimeoutError":
        bases += (TimeoutError,)  # which is what AutoGen raises
    members = {
        "__init__": Exception.__init__,
        "__module__": kind.__module__,
        "__reduce__": lambda self: (ModelError, self.args),  # a class made at run time cannot be pickled
    }
    return type(kind.__name__, bases, members)


def _redact_error_chain(error: BaseException | None, secrets: Sequence[str]) -> None:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(redact(each, secrets) if isinstance(each, str) else each for each in error.args)
        error = error.__cause__ or error.__context__


def _redacted_attributes(failure: Failure) -> dict[str, Any]:
    """The error's attributes. Some gateways quote the rejected key in the body."""
    attributes = dict(vars(failure.error))
    if attributes.get("body") is not None:
        attributes["body"] = json.loads(redact(json.dumps(attributes["body"]), failure.secrets))
    if "status_code" in attributes:
        response = attributes["response"]
        headers = [header for header in response.headers.raw if not header[0].lower().startswith(b"content-")]
        text = redact(response.text, failure.secrets)
        attributes["response"] = type(response)(
            response.status_code, headers=headers, text=text, request=response.request
        )
    return attributes


def _is_sdk_error(error: Exception) -> bool:
    openai = sys.modules.get("openai")  # the embedded model and custom clients never import it
    return openai is not None and isinstance(error, openai.APIError)


def _words_in(body: object) -> Iterator[str]:
    if isinstance(body, list):
        for each in body:
            yield from _words_in(each)
    elif isinstance(body, dict):
        yield from _words_in([body[key] for key in _WORDS_UNDER if key in body])
    elif body is not None:
        yield str(body)


def _message_in(body: object) -> str:
    if isinstance(body, list):
        return "; ".join(filter(None, map(_message_in, body)))
    if not isinstance(body, dict):
        return body if isinstance(body, str) else ""
    if "msg" in body:  # a validation error, whose `input` quotes the request
        return f"{'.'.join(map(str, body.get('loc') or ()))}: {body['msg']}".removeprefix(": ")
    own = _message_in(body.get("message") or body.get("error") or body.get("detail"))
    if not (isinstance(metadata := body.get("metadata"), dict) and (raw := metadata.get("raw"))):
        return own
    with suppress(ValueError, TypeError, RecursionError):  # OpenRouter passes on the upstream's error as text
        raw = json.loads(raw)
    return f"{own}: {_message_in(raw) or raw}"
