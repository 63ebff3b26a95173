"""A stored run as plain data: what `--json` prints, and what the text and the page are made from."""

from datetime import UTC, datetime
from typing import Any

from convo.cli._terminal import one_line
from convo.journal import _manage
from convo.journal._format import History, Node, Record
from convo.journal._store import Store
from convo.runtime._errors import ConvoError
from convo.runtime._messages import PROVIDER_FIELDS, content_text

Facts = dict[str, Any]


def summaries(store: Store) -> list[Facts]:
    found = []
    for name in store.names():
        try:
            found.append(_summary(store, name, _manage.history_of(store, name)))
        except ConvoError as error:
            found.append({"name": name, "status": "unreadable", "problem": one_line(error)})
    return sorted(found, key=lambda run: run.get("started") or "", reverse=True)


def description(store: Store, name: str) -> Facts:
    history, entries = _manage.timeline(store, name)
    summary = _summary(store, name, history)
    is_running = summary["status"] == "running"
    timeline = [_step(each, is_running) if isinstance(each, Node) else _message(each) for each in entries]
    return summary | {"timeline": timeline}


def headline(run: Facts) -> str:
    steps = f"{run['steps']:,} step{'' if run['steps'] == 1 else 's'}"
    return f"{run['status'].replace('_', ' ')}, {steps}, {run['tokens']:,} tokens, ${run['cost']:,.4f}"


def _summary(store: Store, name: str, history: History) -> Facts:
    calls = [step for step in history.steps if step.kind == "model" and step.state == "finished"]
    usages = [step.end["result"]["usage"] for step in calls]
    status = _manage.status_of(store, name, history)
    opening = content_text(history.transcript[0]["message"].get("content")) if history.transcript else ""
    return {
        "name": name,
        "status": status,
        "started": _time(history.header["time"]) if history.header else None,
        "steps": len(history.steps),
        "tokens": sum(usage["total_tokens"] for usage in usages),
        "cost": sum(usage["cost"] for usage in usages if not usage["cached"]),
        "task": _manage.about(history).get("task", opening),
        "open_steps": [step.id for step in _manage.unanswered(history)] if status in ("waiting", "in_doubt") else [],
    }


def _message(record: Record) -> Facts:
    message = {name: value for name, value in record["message"].items() if name != PROVIDER_FIELDS}
    return {"type": "message", "from": record["from"], "to": record["to"], "message": message}


def _step(step: Node, is_running: bool) -> Facts:
    request, state = step.start["request"], str(step.state)
    if state == "started":
        state = "running" if is_running else "in_doubt" if step.is_in_doubt else "unfinished"
    return {
        "type": "step",
        "step": step.id,
        "kind": step.kind,
        "title": step.title,
        "state": state,
        "started": _time(step.start["time"]),
        "input": request.get("prompt") or request.get("code") or request.get("arguments") or None,
        "outcome": _outcome(step),
    }


def _outcome(step: Node) -> str:
    """In a few words. What a model, code or a tool gave is in the message that follows."""
    if step.state != "finished":
        return str(step.end.get("message", ""))
    result = step.end["result"]
    if step.kind == "model":
        usage = result["usage"]
        return f"{usage['total_tokens']:,} tokens, " + (
            "from the cache" if usage["cached"] else f"${usage['cost']:.4f}"
        )
    if step.kind == "code":
        return f"exit code {result['exit_code']}"
    if step.kind == "tool":
        return "succeeded" if result["succeeded"] else "gave an error"
    if step.kind == "question":
        return "nobody to ask" if result is None else f"answered {result!r}"
    return f"gave {result!r}"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
