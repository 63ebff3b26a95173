"""Opens the backend: in the app's lifespan, or at the first request, since a mounted app's lifespan is not run."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from convo.runtime._errors import ConvoError
from convo.service._backend import Backend, OpenBackend
from convo.service._errors import Refusal, log_fault
from convo.service._progress import safe_text
from convo.service._sessions import expiring
from convo.service._teams import Teams


class Startup:
    def __init__(self, open_backend: OpenBackend, teams: Teams, keep_days: float | None) -> None:
        self._open_backend = open_backend
        self._teams = teams
        self._keep_days = keep_days
        self._backend: Backend | None = None
        self._has_lifespan = False
        self._has_failed = False
        self._holder: asyncio.Task[None] | None = None
        self._tried = asyncio.Event()

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._has_lifespan = True
        async with self._opened():
            yield

    async def backend(self, *, may_try_again: bool) -> Backend:
        """A start builds a team, so after a failure only a caller with a token `may_try_again`."""
        if self._backend is None and not self._has_lifespan:
            if (self._holder is None or self._holder.done()) and (may_try_again or not self._has_failed):
                self._tried = asyncio.Event()
                # It outlives this request, so it takes nothing from the request's context.
                self._holder = asyncio.create_task(self._hold_open(), context=contextvars.Context())
            await self._tried.wait()
        if self._backend is None:
            problem = "could not start. The server's log says why" if self._has_failed else "is not running"
            raise Refusal(503, f"The service {problem}.")
        return self._backend

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[None]:
        async with (
            self._open_backend(self._teams) as backend,
            expiring(backend.records, backend.journals, self._teams, self._keep_days),
        ):
            self._backend = backend
            try:
                yield
            finally:
                self._backend = None

    async def _hold_open(self) -> None:
        """Until the event loop ends, which cancels this."""
        try:
            async with self._opened():
                self._has_failed = False
                self._tried.set()
                await asyncio.Future()
        except ConvoError as error:
            self._has_failed = True
            logging.getLogger("convo").error("The service could not start: %s", safe_text(error))
        except Exception as error:
            self._has_failed = True
            log_fault("The service's start", error)
        finally:
            self._tried.set()
