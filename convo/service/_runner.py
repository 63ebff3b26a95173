"""Takes a run as far as it can go. All its state is in the records and the journal, so any process may do it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Literal, cast

from convo.io import IOStream
from convo.journal import _manage
from convo.journal._durable import WithoutInput, a_running, open_run
from convo.journal._errors import DriftError, InDoubtError, WaitingError
from convo.journal._run import Run
from convo.journal._store import Store
from convo.runtime._drive import run_async, run_blocking
from convo.runtime._errors import ConfigError, ConvoError, JournalError
from convo.runtime._events import watching
from convo.runtime._plain_data import plain_data
from convo.service._errors import log_fault
from convo.service._memory import SessionMemory
from convo.service._progress import Progress, encode, safe_text, status_change
from convo.service._records import Change, Records, RunRecord, RunState, change, existing
from convo.service._schemas import ENDED, PAUSED, InputRequest, ResetEvent, Result
from convo.service._teams import Teams, show_pictures
from convo.teams._team import Team, TeamResult

Outcome = Literal["finished", "failed", "cancelled", "waiting", "in_doubt"]

_DRIFTED = "The team was changed while this run was unfinished, so it cannot go on. Send the message again."


class Runner:
    def __init__(self, records: Records, journals: Store, teams: Teams) -> None:
        self._records = records
        self._journals = journals
        self._teams = teams

    async def advance(self, run_id: str) -> Outcome:
        """Safe to call at any time, and again after a crash at any point.

        A run whose session has an earlier turn unfinished stays queued, and gives "waiting". Cancelling this call ends
        the run only if its record asks for that; otherwise the run is left for the next call. An exception means that a
        store failed, or that someone else has the run (`RunBusyError`): call again later.
        """
        run = await existing(self._records, run_id)
        if run.state.status not in ENDED and not run.state.cancel_requested:
            if (await self._records.unfinished(run.session))[:1] not in ([run_id], []):
                return "waiting"
            try:
                run = await self._attempt(run)
            except asyncio.CancelledError:
                run = await existing(self._records, run_id)
                if not run.state.cancel_requested:
                    raise
        run = await change(self._records, run, _end_if_cancelled)
        return cast("Outcome", run.state.status)

    async def next_turn(self, run_id: str) -> str | None:
        """The run to wake because this one has ended, if there is one."""
        run = await existing(self._records, run_id)
        waiting = await self._records.unfinished(run.session) if run.state.status in ENDED else []
        return waiting[0] if waiting else None

    async def _attempt(self, run: RunRecord) -> RunRecord:
        run = await change(self._records, run, _take)
        if run.state.status != "running" or run.state.cancel_requested:
            return run
        progress = Progress(self._records, run)
        if answer := run.state.answer:
            await run_blocking(lambda: self._record_answer(run.id, answer))
            await progress.save(Change({"answer": None}))  # before going on, so that one "retry" is one retry
        memory = await self._teams.memories.take(run, self._records)
        try:
            async with progress.reporting():
                ending = await self._chat(run, memory, progress)
        except (WaitingError, InDoubtError) as stop:
            question = progress.question(stop.step)
            ending = status_change("waiting" if question.kind == "input" else "in_doubt", question=question)
        except DriftError:
            ending = status_change("failed", error=_DRIFTED)
        except JournalError:  # the store failed, not the run, so it will be tried again
            raise
        except (Exception, SystemExit) as error:
            ending = status_change("failed", error=_explain(run, error))
        run = await progress.save(ending)
        if ending.memory is not None:
            self._teams.memories.keep(run, memory, ending.memory)
        return run

    async def _chat(self, run: RunRecord, memory: SessionMemory, progress: Progress) -> Change:
        with IOStream.set_default(WithoutInput()):
            async with (
                self._teams.built(run.session, approve=run.approve) as team,
                self._teams.kernels.lent(team, run, self._records, has_run_code=memory.has_run_code),
            ):
                memory.restore(team)
                journal = await _open_in_thread(partial(self._open_journal, run, team, memory, progress))
                async with a_running(journal):
                    with watching(progress.on_event, in_detail=False) if run.stream else nullcontext():
                        chat = await _give_task(team, run)
                    if journal.halt:  # the team's own code caught it
                        raise journal.halt
                memory.digested = journal.fingerprints.digested
                summary = safe_text(chat.summary or "")
                output = plain_data(team._output_fields(chat))
                result = Result(
                    response=summary.strip(), summary=summary, stop_reason=chat.stop_reason, cost=chat.cost, **output
                )
                remembered = memory.after(team, run, result.response, journal.fingerprints.prompts.tails_to_carry())
                return status_change("finished", result=result)._replace(memory=remembered)

    def _open_journal(self, run: RunRecord, team: Team, memory: SessionMemory, progress: Progress) -> Run:
        return open_run(
            run.id,
            progress.following(self._journals),
            in_doubt=team._in_doubt,
            always_waits=True,
            about={},
            digested=memory.digested,
            tails=memory.tails_in(self._journals),
        )

    def _record_answer(self, run_id: str, answer: InputRequest) -> None:
        with suppress(ConfigError):  # it was recorded just before a crash
            _manage.answer(self._journals, run_id, answer.text, answer.step)


async def _give_task(team: Team, run: RunRecord) -> TeamResult:
    if run.pictures:
        show_pictures(team, run.message, run.pictures)
    if run.images:
        return await run_async(team._run(run.message, silent=True, images=run.images))
    return await team.a_run(run.message, silent=True)


async def _open_in_thread(open_journal: Callable[[], Run]) -> Run:
    """Opening waits for the disk, so it goes to a thread. A cancel meanwhile must not leave the journal locked."""
    opening = asyncio.ensure_future(run_blocking(open_journal))
    try:
        return await asyncio.shield(opening)
    except asyncio.CancelledError as cancel:
        with suppress(JournalError):
            (await opening).close(cancel)
        raise


def _take(state: RunState) -> Change | None:
    if state.status in (*ENDED, *PAUSED) or state.cancel_requested:
        return None
    taken = status_change("running") if state.status == "queued" else Change({}, [encode(ResetEvent())])
    return taken.setting(attempt=state.attempt + 1, started=state.started or time.time())


def _end_if_cancelled(state: RunState) -> Change | None:
    return status_change("cancelled") if state.cancel_requested and state.status not in ENDED else None


def _explain(run: RunRecord, error: BaseException) -> str:
    """Log the error in full. Return what a client may see: the message of one of convo's errors, or else the type."""
    if isinstance(error, ConvoError):
        logging.getLogger("convo").error("%s failed: %s", run.id, safe_text(error))
        return safe_text(error)
    log_fault(run.id, error)
    return f"The team raised {type(error).__name__}. The server's log has the details."
