"""Sessions as wholes: listing, searching, erasing and expiring them. A session is its runs, its memory and a folder."""

import asyncio
import os
import re
import shutil
import stat
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from convo.journal._errors import RunBusyError
from convo.journal._store import Store
from convo.runtime._drive import run_blocking
from convo.runtime._errors import JournalError
from convo.service._errors import log_fault
from convo.service._records import Records, RunRecord, runs_of
from convo.service._schemas import ENDED, SessionView, Usage
from convo.service._teams import Teams

_TITLE_CHARACTERS = 200
_DAY_SECONDS = 86_400
_MOST_SECONDS_BETWEEN_EXPIRIES = 3600
_SESSION_KEY = re.compile(r"[0-9a-f]{32}")


async def sessions_of(records: Records, owner: str, search: str, before: str | None) -> AsyncIterator[SessionView]:
    """The sessions whose tasks and answers have every word of `search`, by their last run, newest first."""
    words, seen = search.casefold().split(), set()
    async for last in runs_of(records, owner, None, before):
        if last.session_id in seen:
            continue
        seen.add(last.session_id)
        runs = [run async for run in runs_of(records, owner, last.session)]
        is_on_earlier_page = before is not None and runs and runs[0].id != last.id
        if runs and not is_on_earlier_page and _mentions(runs, words):
            yield _view(runs)


def _mentions(runs: list[RunRecord], words: list[str]) -> bool:
    if not words:
        return True
    text = "\n".join(f"{run.task}\n{run.state.result.response if run.state.result else ''}" for run in runs).casefold()
    return all(word in text for word in words)


def _view(runs: list[RunRecord]) -> SessionView:
    first, last = runs[-1], runs[0]
    current = next((run for run in reversed(runs) if run.state.status not in ENDED), last)
    return SessionView(
        id=first.session_id,
        title=first.task[:_TITLE_CHARACTERS],
        status=current.state.status,
        created=first.created,
        updated=_last_used(last),
        runs=len(runs),
        last_run_id=last.id,
        usage=Usage(**{name: sum(getattr(run.state.usage, name) for run in runs) for name in Usage.model_fields}),
    )


def _last_used(run: RunRecord) -> float:
    return run.state.ended or run.created


async def erase(records: Records, journals: Store, teams: Teams, session: str, runs: list[RunRecord]) -> bool:
    """Erase a session, given all its runs. False if one of them is unfinished or in use, or it has gained another.

    The records say which journals there are, so they go second: after a crash, erasing again finishes the job.
    """
    if any(run.state.status not in ENDED for run in runs):
        return False
    await teams.kernels.stop(session)  # first, since it is slow: once the records have gone, the id may be used again
    try:
        for run in runs:
            await run_blocking(partial(journals.delete, run.id))
    except RunBusyError:
        return False
    if not await records.erase(session, [run.id for run in runs]):
        return False
    teams.memories.forget(session)
    await run_blocking(partial(_remove_folder, teams.folder(session)))
    return True


def _remove_folder(folder: Path) -> None:
    while folder.exists():
        with suppress(FileNotFoundError):  # another request or replica is removing it too
            _remove_tree(folder)


def _remove_tree(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except PermissionError:  # code has made a folder read-only
        folder.chmod(stat.S_IRWXU)
        for parent, names, _ in os.walk(folder):
            for each in (Path(parent, name) for name in names):
                if not each.is_symlink():
                    each.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)


async def expire(records: Records, journals: Store, teams: Teams, days: float) -> None:
    """Erase the sessions that have had no run and no new file for so many days. One that waits for a person stays."""
    oldest = time.time() - days * _DAY_SECONDS
    folders = await run_blocking(partial(_sessions_with_folders, teams.work_dir))
    last_runs = {run.session: (run.owner, _last_used(run)) async for run in records.last_runs()}
    for session in sorted(folders | last_runs.keys()):
        owner, last_used = last_runs.get(session, ("", 0))
        if last_used >= oldest:
            continue
        try:  # a sweep can be long, so each session is judged by how it is now
            runs = [run async for run in runs_of(records, owner, session)] if owner else []
            changed = await run_blocking(partial(_last_changed, teams.folder(session)))
            if max([changed, *map(_last_used, runs)]) < oldest:
                await erase(records, journals, teams, session, runs)
        except (OSError, JournalError) as error:  # one that cannot be erased must not keep the rest
            log_fault(f"Expiring the session in {teams.folder(session)}", error)


def _sessions_with_folders(work_dir: Path) -> set[str]:
    """`--work-dir` may hold other things too, which are not ours."""
    named = (path for path in work_dir.glob("*") if _SESSION_KEY.fullmatch(path.name))
    return {path.name for path in named if path.is_dir() and not path.is_symlink()}


def _last_changed(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except FileNotFoundError:
        return 0


@asynccontextmanager
async def expiring(records: Records, journals: Store, teams: Teams, days: float | None) -> AsyncIterator[None]:
    """Expire sessions at once, and then now and again until the block ends. With no `days`, never."""

    async def keep_expiring() -> None:
        while days is not None:
            try:
                await expire(records, journals, teams, days)
            except Exception as error:
                log_fault("Expiring old sessions", error)
            await asyncio.sleep(min(max(days * _DAY_SECONDS, 1), _MOST_SECONDS_BETWEEN_EXPIRIES))

    chore = asyncio.create_task(keep_expiring())
    try:
        yield
    finally:
        chore.cancel()
        await asyncio.wait([chore])
