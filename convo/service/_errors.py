"""The API's error responses, in the shape that OpenAI's clients read."""

import logging
import traceback
from http import HTTPStatus

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as AnyHTTPException

from convo.runtime._secrets import redact
from convo.service._progress import safe_text
from convo.service._records import NoSuchRunError
from convo.service._schemas import ErrorResponse, Problem

_MOST_MISTAKES = 5
# Python 3.13 gave these new phrases, and a client must not see which Python serves it.
_FIXED_ERROR_TYPES = {
    413: "request_entity_too_large",
    416: "requested_range_not_satisfiable",
    422: "unprocessable_entity",
}


class Refusal(HTTPException):
    def __init__(self, status: int, message: str, *, run_id: str | None = None, headers: dict[str, str] | None = None):
        # Without this header OpenAI's clients would retry, which would start the run again.
        super().__init__(status, message, headers={"X-Should-Retry": "false"} if run_id else headers)
        kind = _FIXED_ERROR_TYPES.get(status) or HTTPStatus(status).phrase.lower().replace(" ", "_")
        self.body = ErrorResponse(error=Problem(message=safe_text(message), type=kind, run_id=run_id))

    def response(self) -> JSONResponse:
        return JSONResponse(self.body.model_dump(), self.status_code, self.headers)


def log_fault(subject: str, error: BaseException) -> None:
    logging.getLogger("convo").error("%s failed:\n%s", subject, redact("".join(traceback.format_exception(error))))


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(AnyHTTPException)
    async def refused(request: Request, error: AnyHTTPException) -> JSONResponse:
        if isinstance(error, Refusal):
            return error.response()
        return Refusal(error.status_code, error.detail, headers=dict(error.headers or {})).response()

    @app.exception_handler(NoSuchRunError)
    async def erased(request: Request, error: NoSuchRunError) -> JSONResponse:
        return Refusal(404, "This run's session has just been deleted.").response()

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        mistakes = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:_MOST_MISTAKES]]
        if isinstance(error.body, bytes):
            mistakes = ["Send JSON, with the header Content-Type: application/json"]
        return Refusal(422, f"{'; '.join(mistakes)}.").response()
