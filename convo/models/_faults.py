"""Classifies failed model calls, and builds the error for when every entry has failed."""

import json
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

from convo.runtime._errors import ConvoError, ModelError
from convo.runtime._secrets import redact

_EMPTY_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit_reached"
    r"|organization_usage_limit_exceeded|spend_limit_exceeded"
)
_OVERFLOW = re.compile(
    r"context[ _]length[ _]exceeded|maximum context length|prompt is too long|exceed_context_size"
    r"|exceeds the (maximum number of tokens|available context size|context window)",
    re.IGNORECASE,
)
_MAX_CAUSE_LENGTH = 300


class FailureKind(Enum):
    """Why an attempt failed, which decides whether to retry, fall back, shorten the request or stop."""

    TRANSIENT = auto()  # worth another try at the same endpoint
    UNAVAILABLE = auto()  # the endpoint will refuse the next request too
    REJECTED = auto()  # only this request is at fault
    OVERFLOW = auto()  # the request is too long for the context window
    FILTERED = auto()  # a content filter refused the request


class BadReply(ModelError):
    """The server reported success, but sent no usable completion. `body` is its error object, if it sent one."""

    body: object = None


def error_in_reply(body: object) -> BadReply:
    """The error to raise for `body`, an error object that came in a successful response."""
    error = BadReply(f"the server sent an error in place of a completion: {_message_in(body) or body}")
    error.body = body
    return error


@dataclass(frozen=True, slots=True)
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
    def kind(self) -> FailureKind:
        """The class of the failure, judged by the error's status, code and text."""
        error, status = self.error, getattr(self.error, "status_code", None)
        codes = f"{getattr(error, 'code', '')} {getattr(error, 'type', '')}"
        if status != 429 and _OVERFLOW.search(f"{codes} {error}"):
            return FailureKind.OVERFLOW
        if "content_filter" in codes:
            return FailureKind.FILTERED
        if not _is_sdk_error(error):
            return FailureKind.TRANSIENT if isinstance(error, BadReply) else FailureKind.REJECTED
        if _EMPTY_QUOTA.search(codes) or status in (401, 402, 403, 404):
            return FailureKind.UNAVAILABLE
        if status is None or status in (408, 409, 429) or status >= 500:
            return FailureKind.UNAVAILABLE if self._header("x-should-retry") == "false" else FailureKind.TRANSIENT
        return FailureKind.REJECTED

    @property
    def retry_after(self) -> float | None:
        """The seconds that the server asked us to wait, or None if it did not say."""
        for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            if re.fullmatch(r"\d+(\.\d+)?", value := self._header(header)):
                return float(value) * unit
        from email.utils import mktime_tz, parsedate_tz

        date = parsedate_tz(self._header("retry-after"))
        return max(0.0, mktime_tz(date) - time.time()) if date else None

    @property
    def cause(self) -> str:
        """The reason for the failure, on one short line with no secrets."""
        error = self.error
        if status := getattr(error, "status_code", None):
            body, code = getattr(error, "body", None), getattr(error, "code", None)
            message = _message_in(body) or str(body or "")
            text = f"HTTP {status}" + (f" {code}" if code and code != message else "") + f": {message}"
        elif _is_sdk_error(error) or isinstance(error, ConvoError):
            text = f"{error} {error.__cause__ or ''}"
        else:
            text = f"{type(error).__name__}: {error}"
        return " ".join(redact(text, self.secrets).split())[:_MAX_CAUSE_LENGTH].rstrip(".: ")

    def _header(self, name: str) -> str:
        headers = getattr(getattr(self.error, "response", None), "headers", None)
        return str(headers.get(name, "")).strip() if headers else ""


def no_answer_error(failures: Sequence[Failure]) -> Exception:
    """Build an error that names each of `failures` with its cause, and can be caught as the last one's own error."""
    last = failures[-1]
    causes = "; ".join(f"{failure.label}: {failure.cause}" for failure in failures)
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
        headers = {name: value for name, value in response.headers.items() if not name.startswith("content-")}
        text = redact(response.text, failure.secrets)
        attributes["response"] = type(response)(
            response.status_code, headers=headers, text=text, request=response.request
        )
    return attributes


def _is_sdk_error(error: Exception) -> bool:
    openai = sys.modules.get("openai")  # the embedded model and custom clients never import it
    return openai is not None and isinstance(error, openai.APIError)


def _message_in(body: object) -> str:
    if isinstance(body, list) and body:
        return _message_in(body[0])
    if isinstance(body, dict):
        return str(body.get("message") or _message_in(body.get("error")) or "")
    return body if isinstance(body, str) else ""
