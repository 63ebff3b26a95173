"""Stored runs, for a terminal."""

import shlex
from datetime import datetime

from convo.cli._run_facts import Facts, headline
from convo.cli._terminal import one_line
from convo.io._transcript import escape_control_chars
from convo.runtime._messages import called_functions, content_text

_TASK_WIDTH = 50
_OUTCOME_WIDTH = 200
_INDENT = "    "


def printable(text: str, width: int | None = None) -> str:
    """One line that is safe for a terminal."""
    line = escape_control_chars(one_line(text)).encode(errors="replace").decode()
    return line if width is None or len(line) <= width else f"{line[: width - 3]}..."


def table(runs: list[Facts]) -> str:
    rows = [["NAME", "STATUS", "STARTED", "STEPS", "TOKENS", "COST", "TASK"], *map(_row, runs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def narrative(run: Facts) -> str:
    """Whatever an agent wrote is indented, so that it cannot pass for a step."""
    parts = [f"{run['name']}: {headline(run)}"]
    for entry in run["timeline"]:
        parts.append(_step(entry, run) if entry["type"] == "step" else _message(entry))
    return "\n\n".join(parts)


def _row(run: Facts) -> list[str]:
    name = printable(run["name"])
    if "problem" in run:
        return [name, run["status"], *"----", "(`convo runs show` says why)"]
    started = f"{datetime.fromisoformat(run['started']).astimezone():%Y-%m-%d %H:%M}" if run["started"] else "-"
    counts = [f"{run['steps']:,}", f"{run['tokens']:,}", f"${run['cost']:,.4f}"]
    return [name, run["status"], started, *counts, printable(run["task"], _TASK_WIDTH)]


def _step(step: Facts, run: Facts) -> str:
    outcome = printable(step["outcome"], _OUTCOME_WIDTH)
    words = [outcome] if step["state"] == "finished" else [step["state"].replace("_", " "), outcome]
    lines = [printable(f"[{step['step']}] {step['title']}: {': '.join(filter(None, words))}")]
    if step["step"] in run["open_steps"]:
        choices = "ANSWER" if step["state"] == "waiting" else "retry|skip"
        lines += [_indented(str(step["input"]))] if step["input"] else []
        lines.append(f"To answer: convo runs answer {shlex.quote(run['name'])} --step {step['step']} {choices}")
    return "\n".join(lines)


def _message(entry: Facts) -> str:
    message = entry["message"]
    calls = [f"Calls {call.get('name')}({call.get('arguments')})" for call in called_functions(message)]
    body = "\n".join(filter(None, [content_text(message.get("content")).rstrip(), *calls])) or "(empty)"
    return printable(f"{entry['from']} (to {entry['to']}):") + f"\n{_indented(body)}"


def _indented(text: str) -> str:
    return "\n".join(f"{_INDENT}{line}".rstrip() for line in escape_control_chars(text).splitlines())
