"""Where the service keeps things and who runs them: the one part that differs between one machine and many."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple

from convo.journal._store import FileStore
from convo.runtime._secrets import keep_private
from convo.service._records import Records
from convo.service._runner import Runner
from convo.service._scheduler import Scheduler, local_scheduler
from convo.service._sqlite import open_records
from convo.service._teams import Teams, service_home


class Backend(NamedTuple):
    records: Records
    scheduler: Scheduler


# Entered when the app starts, on its event loop, and left when it stops.
OpenBackend = Callable[[Teams], AbstractAsyncContextManager[Backend]]


@asynccontextmanager
async def one_machine(teams: Teams) -> AsyncIterator[Backend]:
    home = service_home()
    with open_records(home) as records:
        for path in home.glob("records.*"):
            keep_private(path)
        await teams.check()
        async with local_scheduler(Runner(records, FileStore(home), teams), records) as scheduler:
            yield Backend(records, scheduler)
