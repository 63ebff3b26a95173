"""Looking at stored runs, and changing them: answer, fork, delete."""

import time
from collections.abc import Iterator
from typing import Any, Literal

from convo.journal._format import CHAT, ROOT, History, Node, Record
from convo.journal._prompts import Prompts
from convo.journal._rules import is_in_doubt, judged_history
from convo.journal._store import Store, check_name
from convo.runtime._drive import run_sync
from convo.runtime._errors import ConfigError

Status = Literal["running", "waiting", "in_doubt", "finished", "stopped", "failed", "interrupted"]


def history_of(store: Store, name: str) -> History:
    return judged_history(_records(store, name))


def status_of(store: Store, name: str, history: History) -> Status:
    if store.is_open(name):
        return "running"
    if history.ending and not history.ending["error"]:
        last = history.nodes[ROOT].children[-1:]  # a chat that ran out of budget, or had no person to ask, is left open
        return "stopped" if last and last[0].kind == CHAT and last[0].state != "finished" else "finished"
    if open_steps := unanswered(history):
        return "waiting" if open_steps[0].state == "waiting" else "in_doubt"
    stopped_by = history.ending["error"] if history.ending else None
    return "interrupted" if stopped_by in (None, "KeyboardInterrupt", "CancelledError") else "failed"


def timeline(store: Store, name: str) -> tuple[History, list[Node | Record]]:
    """A run's history, and its steps and messages in the order in which they began."""
    records = _records(store, name)
    history = judged_history(records)
    unlisted = {step.id: step for step in history.steps}
    entries = (each if each["type"] == "message" else unlisted.pop(each.get("id", ROOT), None) for each in records)
    return history, [entry for entry in entries if entry is not None]


def about(history: History) -> dict[str, Any]:
    """How the run was started. A later "run" record, written when its settings change, replaces the first."""
    return dict(history.header.get("about", {}))


def unanswered(history: History) -> list[Node]:
    """The steps that are waiting or in doubt, except those inside a tool that has since finished or been skipped."""
    settled = _inside_settled_steps(history)
    return [step for step in history.steps if (step.state == "waiting" or is_in_doubt(step)) and step not in settled]


def answer(store: Store, name: str, text: str, step: int | None = None) -> Node:
    """Record the answer to a question, "retry" or "skip" for a step in doubt, or "retry" for one that failed."""
    _records(store, name)
    log = store.open(name)
    try:
        history = judged_history(log.records)
        setback = _setback(history, step) if text == "retry" else None
        node = setback or _step_to_answer(history, name, step)
        if setback:
            records: list[Record] = [
                {"type": "retry", "id": each.id, "taken_back": each.stands}
                for each in _with_failed_chats(history, node)
            ]
        elif node.state == "waiting":
            records = [{"type": "finished", "id": node.id, "result": text}]
        elif text in ("retry", "skip"):
            records = [{"type": text, "id": node.id}]
        else:
            raise ConfigError(f"Step {node.id} ({node.title}) is in doubt. Answer retry or skip, not {text!r}.")
        for record in records:
            log.append(record | {"time": round(time.time(), 3)})
        run_sync(log.sync())
    finally:
        log.close()
    return node


def fork(store: Store, name: str, last_step: int, new_name: str, *, edited: bool = False) -> None:
    """Make a new run that holds steps 1 to `last_step` of this one. If `edited`, their model calls may change."""
    records = _records(store, name)
    history = judged_history(records)
    if not 0 <= last_step <= len(history.steps):
        raise ConfigError(f"The run {name!r} has {len(history.steps)} steps. Choose from 0 to that, not {last_step}.")
    history.edited = last_step if edited else min(history.edited, last_step)
    log = store.open(check_name(new_name))
    try:
        if log.records:
            raise ConfigError(f"There is already a run {new_name!r}. Choose another name, or delete it.")
        log.append(history.header_with(about(history) | {"forked_from": name}) | {"time": round(time.time(), 3)})
        prompts = Prompts(history, store)
        for record in _records_up_to(records, history, last_step):
            log.append(prompts.without_carrying(record))
        run_sync(log.sync())
    finally:
        log.close()


def delete(store: Store, name: str) -> None:
    if not store.has(name):
        raise _no_such_run(store, name)
    store.delete(name)


def _records_up_to(records: list[Record], history: History, last_step: int) -> list[Record]:
    cut = next((index for index, record in enumerate(records) if record.get("id") == last_step), 0) + 1
    # A tool that holds later steps is unfinished in the fork, and is entered again.
    kept = history.steps[:last_step]
    entered = {step.id for step in kept if any(each.id > last_step for each in step.steps_within())}
    ids = {step.id for step in kept} - entered
    last = max((index for index, record in enumerate(records) if record.get("id") in ids), default=0)
    # A kept step may have been tried again later: what it was sent, and why it was, come too.
    later = [
        each
        for each in records[cut : last + 1]
        if each.get("id") in ids or each["type"] == "prompt" or "causes" in each
    ]
    retries = [{"type": "retry", "id": step, "time": records[cut - 1]["time"]} for step in sorted(entered)]
    return [record for record in (*records[:cut], *later, *retries) if record["type"] != "run"]


def _inside_settled_steps(history: History) -> set[Node]:
    return {each for step in history.steps if step.state in ("finished", "skip") for each in step.steps_within()}


def _setback(history: History, step: int | None) -> Node | None:
    """The step with this number, if it failed or was cancelled and the program can come to it again."""
    node = history.nodes.get(step) if step is not None and step > 0 else None
    if node is None or node in _inside_settled_steps(history):
        return None
    return node if node.state == "failed" or (node.cancellation and node.state == "started") else None


def _with_failed_chats(history: History, node: Node) -> Iterator[Node]:
    """The step, and the chats and steps around it that its setback ended."""
    while node.state == "failed" or node.cancellation:
        yield node
        node = history.nodes[node.start["parent"]]


def _step_to_answer(history: History, name: str, step: int | None) -> Node:
    candidates = unanswered(history)
    chosen = [node for node in candidates if step in (None, node.id)]
    if len(chosen) == 1:
        return chosen[0]
    if not candidates:
        raise ConfigError(
            f"The run {name!r} has no question waiting and no step in doubt. "
            "To try a step that failed again, give its number with --step, and answer retry."
        )
    listed = "; ".join(f"{node.id} ({node.title})" for node in candidates)
    late = "" if step is None else f"Step {step} is not open, and may have been answered already. "
    raise ConfigError(f"{late}Say which step of {name!r} this answers. These are open: {listed}.")


def _records(store: Store, name: str) -> list[Record]:
    records = store.read(name)
    if records is None:
        raise _no_such_run(store, name)
    return records


def _no_such_run(store: Store, name: str) -> ConfigError:
    import difflib

    close = difflib.get_close_matches(name, store.names(), n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "`convo runs list` shows those under CONVO_HOME."
    return ConfigError(f"There is no run {name!r}. {hint}")
