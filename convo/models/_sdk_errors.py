"""Programs catch the `openai` SDK's errors, so a failed request raises those, whoever sent it and read its reply."""

import json
from contextlib import suppress
from typing import Any

import httpx2

from convo.models._faults import BadReply
from convo.runtime._limits import past_limit

_BY_STATUS = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    409: "ConflictError",
    422: "UnprocessableEntityError",
    429: "RateLimitError",
}


def status_error(response: httpx2.Response) -> Exception:
    """For a refusal whose body has been read."""
    import openai

    status = response.status_code
    body: Any = response.text.strip()
    with suppress(ValueError, RecursionError):
        body = json.loads(body)
    kind = getattr(openai, _BY_STATUS.get(status, "InternalServerError" if status >= 500 else "APIStatusError"))
    detail = body.get("error", body) if isinstance(body, dict) else body
    message = detail.get("message") if isinstance(detail, dict) else None
    error: Exception = kind(
        f"Error code: {status}" + (f" - {message}" if message else ""), response=response, body=detail
    )
    return error


def sending_error(error: httpx2.RequestError, request: httpx2.Request) -> Exception:
    import openai

    kind = openai.APITimeoutError if isinstance(error, httpx2.TimeoutException) else openai.APIConnectionError
    return kind(request=request)


def reading_error(error: httpx2.RequestError | BadReply, request: httpx2.Request) -> Exception:
    import openai

    if isinstance(error, BadReply):
        return openai.APIError(str(error), request, body=error.body)
    if isinstance(error, httpx2.TimeoutException):
        return openai.APITimeoutError(request)
    if isinstance(error, httpx2.SSEError):  # the content type is known to be right, so this is one overlong event
        return past_limit("The model's reply", "reply_bytes")
    return openai.APIConnectionError(message=f"The reply broke off: {error}", request=request)
