"""A stored run as plain data, which `--json` prints, and the text for a terminal that is made from that data."""

import shlex
from datetime import UTC, datetime
from typing import Any

from convo.cli._terminal import one_line
from convo.io._transcript import escape_control_chars
from convo.journal import _manage
from convo.journal._format import History, Node, Record
from convo.journal._rules import is_in_doubt
from convo.journal._store import Store
from convo.journal._values import for_showing
from convo.runtime._effects import token_details
from convo.runtime._errors import ConvoError
from convo.runtime._messages import PROVIDER_FIELDS, called_functions, content_text

Facts = dict[str, Any]

_TASK_WIDTH = 50
_OUTCOME_WIDTH = 200
_INDENT = "    "
_TOKEN_DETAILS = {"cached_tokens": "cached", "cache_write_tokens": "written to cache", "reasoning_tokens": "reasoning"}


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
    timeline = [step_facts(each, is_running) if isinstance(each, Node) else _message_facts(each) for each in entries]
    return summary | {"agents": _totals_by_agent(history), "timeline": timeline}


def headline(run: Facts) -> str:
    return f"{run['status'].replace('_', ' ')}, {totals_text(run)}"


def totals_text(totals: Facts) -> str:
    return f"{steps_text(totals['steps'])}, {tokens_text(totals)}, ${totals['cost']:,.4f}"


def steps_text(count: int) -> str:
    return f"{count:,} step{'' if count == 1 else 's'}"


def spending_facts(steps: list[Node]) -> Facts:
    results = [step.end["result"] for step in steps if step.kind == "model" and step.state == "finished"]
    details: list[Any] = [token_details(result["response"].get("usage") or {}) for result in results]
    totals = {name: sum(each[name] for each in details) for name in _TOKEN_DETAILS}
    cost = sum(result["usage"]["cost"] for result in results if not result["usage"]["cached"])
    return {"tokens": sum(result["usage"]["total_tokens"] for result in results), **totals, "cost": cost}


def _totals_by_agent(history: History) -> list[Facts]:
    """A step's time leaves out the steps inside it, which count for their own agents, and the wait for a person."""
    by_agent: dict[str | None, list[Node]] = {}
    for step in history.steps:
        by_agent.setdefault(step.start["agent"], []).append(step)
    return [
        {
            "agent": agent,
            "steps": len(steps),
            **spending_facts(steps),
            "seconds": round(sum(map(_own_seconds, steps)), 3),
        }
        for agent, steps in by_agent.items()
    ]


def _own_seconds(step: Node) -> float:
    inside = sum(child.seconds for child in step.children if child.line > step.line)
    return 0 if step.kind == "question" else max(step.seconds - inside, 0)


def tokens_text(facts: Facts) -> str:
    details = ", ".join(f"{facts[name]:,} {words}" for name, words in _TOKEN_DETAILS.items() if facts[name])
    return f"{facts['tokens']:,} tokens" + (f" ({details})" if details else "")


def _summary(store: Store, name: str, history: History) -> Facts:
    status = _manage.status_of(store, name, history)
    opening = content_text(history.transcript[0]["message"].get("content")) if history.transcript else ""
    return {
        "name": name,
        "status": status,
        "started": _time(history.header["time"]) if history.header else None,
        "steps": len(history.steps),
        **spending_facts(history.steps),
        "task": _manage.about(history).get("task", opening),
        "open_steps": [step.id for step in _manage.unanswered(history)] if status in ("waiting", "in_doubt") else [],
    }


def _message_facts(record: Record) -> Facts:
    message = {name: value for name, value in record["message"].items() if name != PROVIDER_FIELDS}
    return {"type": "message", "from": record["from"], "to": record["to"], "message": message}


def step_facts(step: Node, is_running: bool) -> Facts:
    request, state = step.start["request"], str(step.state)
    if state == "started":
        stopped = "in_doubt" if is_in_doubt(step) else "cancelled" if step.cancellation else "unfinished"
        state = "running" if is_running and not step.cancellation else stopped
    return {
        "type": "step",
        "step": step.id,
        "kind": step.kind,
        "agent": step.start["agent"],
        "title": step.title,
        "state": state,
        "started": _time(step.start["time"]),
        "seconds": round(step.seconds, 3),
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
        cost = "from the cache" if usage["cached"] else f"${usage['cost']:.4f}"
        return f"{tokens_text(spending_facts([step]))}, {cost}"
    if step.kind == "code":
        return f"exit code {result['exit_code']}"
    if step.kind == "tool":
        return "succeeded" if result["succeeded"] else "gave an error"
    if step.kind == "question":
        return "nobody to ask" if result is None else f"answered {result!r}"
    return f"gave {for_showing(result)!r}"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def printable(text: str, width: int | None = None) -> str:
    """One line that is safe for a terminal."""
    line = escape_control_chars(one_line(text)).encode(errors="replace").decode()
    return line if width is None or len(line) <= width else f"{line[: width - 3]}..."


def table(runs: list[Facts]) -> str:
    return aligned([["NAME", "STATUS", "STARTED", "STEPS", "TOKENS", "COST", "TASK"], *map(_table_row, runs)])


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def transcript(run: Facts) -> str:
    """The messages and steps of a run. Agents' text is indented, so that it cannot be mistaken for a step."""
    parts = [f"{run['name']}: {headline(run)}"]
    for entry in run["timeline"]:
        parts.append(_step_text(entry, run) if entry["type"] == "step" else _message_text(entry))
    if run["agents"]:
        parts.append(aligned([["AGENT", "STEPS", "TOKENS", "COST", "SECONDS"], *map(_agent_row, run["agents"])]))
    return "\n\n".join(parts)


def _agent_row(totals: Facts) -> list[str]:
    return [printable(totals["agent"] or "(the program)"), *_counts(totals), f"{totals['seconds']:,.2f}"]


def _counts(totals: Facts) -> list[str]:
    return [f"{totals['steps']:,}", f"{totals['tokens']:,}", f"${totals['cost']:,.4f}"]


def _table_row(run: Facts) -> list[str]:
    name = printable(run["name"])
    if "problem" in run:
        return [name, run["status"], *"----", "(`convo runs show` says why)"]
    started = f"{datetime.fromisoformat(run['started']).astimezone():%Y-%m-%d %H:%M}" if run["started"] else "-"
    return [name, run["status"], started, *_counts(run), printable(run["task"], _TASK_WIDTH)]


def _step_text(step: Facts, run: Facts) -> str:
    outcome = printable(step["outcome"], _OUTCOME_WIDTH)
    words = [outcome] if step["state"] == "finished" else [step["state"].replace("_", " "), outcome]
    lines = [printable(f"[{step['step']}] {step['title']}: {': '.join(filter(None, words))}")]
    if step["step"] in run["open_steps"]:
        choices = "ANSWER" if step["state"] == "waiting" else "retry|skip"
        lines += [indented(str(step["input"]))] if step["input"] else []
        lines.append(f"To answer: convo runs answer {shlex.quote(run['name'])} --step {step['step']} {choices}")
    return "\n".join(lines)


def _message_text(entry: Facts) -> str:
    message = entry["message"]
    calls = [f"Calls {call.get('name')}({call.get('arguments')})" for call in called_functions(message)]
    body = "\n".join(filter(None, [content_text(message.get("content")).rstrip(), *calls])) or "(empty)"
    return printable(f"{entry['from']} (to {entry['to']}):") + f"\n{indented(body)}"


def indented(text: str) -> str:
    return "\n".join(f"{_INDENT}{line}".rstrip() for line in escape_control_chars(text).splitlines())
