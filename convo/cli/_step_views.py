"""One step of a stored run in full, and where two runs part: as plain data for `--json`, and as text made from that."""

import difflib
import json
from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import Any

from convo.cli._run_views import Facts, indented, message_body, printable, spending_facts, step_facts, tokens_text
from convo.journal import _manage
from convo.journal._format import CHAT, MAIN_LANE, ROOT, History, Node
from convo.journal._prompts import Prompts
from convo.journal._store import Store
from convo.runtime._errors import ConfigError

_TOOL_SETTINGS = ("tools", "functions")
_CONTEXT_LINES = 2


def whole_step(store: Store, name: str, number: int) -> Facts:
    history = _manage.history_of(store, name)
    if not 1 <= number <= len(history.steps):
        choose = f"Choose from 1 to {len(history.steps)}" if history.steps else "It has none"
        raise ConfigError(f"The run {name!r} has no step {number}. {choose}.")
    return _whole(history.nodes[number], Prompts(history), is_running=store.is_open(name))


def whole_step_text(step: Facts) -> str:
    figures = [step["state"].replace("_", " "), f"{step['seconds']:,.2f} s"]
    if "usage" in step:
        usage = step["usage"]
        figures += [
            f"{usage['prompt_tokens']:,} in + {usage['completion_tokens']:,} out = {tokens_text(step)}",
            "from the cache" if usage["cached"] else f"${usage['cost']:,.4f}",
        ]
    heading = printable(f"[{step['step']}] {step['title']}: {', '.join(figures)}")
    answered_by = [printable(f"Answered by {step['usage']['model']} ({step['provider']}).")] if "usage" in step else []
    return "\n\n".join([heading, *_sections(_sent(step)), *answered_by, *_sections(_came_back(step))])


def comparison(store: Store, first: str, second: str) -> Facts:
    """Steps are paired job by job, so that the order in which side-by-side jobs happened to run is no difference."""
    histories = [_manage.history_of(store, name) for name in (first, second)]
    prompts = [Prompts(history) for history in histories]
    same = 0
    facts: Facts = {"runs": [first, second], "differs_in": None, "steps": [], "diff": []}
    for pair in zip_longest(*(_steps_job_by_job(history.nodes[ROOT]) for history in histories)):
        if difference := _difference(pair, prompts):
            facts |= difference
            break
        same += 1
    return facts | {"same_steps": same, "totals": list(map(_totals, histories))}


def comparison_text(facts: Facts) -> str:
    names, same = [printable(name) for name in facts["runs"]], facts["same_steps"]
    alike = f"{same:,} step{'' if same == 1 else 's'}"
    if facts["differs_in"] is None:
        parts = [f"{names[0]} and {names[1]} do not part: they have the same {alike}."]
    else:
        how = {"request": "in what was asked", "result": "in what came back", "length": "where one of them ends"}
        places = (
            printable(f"{name}: [{step['step']}] {step['title']}" if step else f"{name}: no more steps")
            for name, step in zip(names, facts["steps"], strict=True)
        )
        parts = ["\n".join([f"After {alike} alike, the runs part {how[facts['differs_in']]}.", *places])]
    if facts["diff"]:
        parts.append(indented("\n".join([f"--- {names[0]}", f"+++ {names[1]}", *facts["diff"]])))
    totals = (
        f"{name}: {each['steps']:,} in all, {tokens_text(each)}, ${each['cost']:,.4f}"
        for name, each in zip(names, facts["totals"], strict=True)
    )
    return "\n\n".join([*parts, "\n".join(totals)])


def _totals(history: History) -> Facts:
    return {"steps": len(history.steps), **spending_facts(history.steps)}


def _whole(step: Node, prompts: Prompts, *, is_running: bool = False) -> Facts:
    facts, result = step_facts(step, is_running), step.end.get("result")
    if step.state == "failed":
        facts["error"] = f"{step.end['error'][0].rpartition(':')[2]}: {step.end['message']}"
    if step.kind != "model":
        return facts | {"request": step.start["request"]} | ({"result": result} if step.state == "finished" else {})
    if prompt := prompts.of(step.start["digest"]):
        messages, settings = prompt
        facts["messages"] = messages
        facts["tools"] = [tool for name in _TOOL_SETTINGS for tool in settings.get(name, ())]
        facts["settings"] = {name: value for name, value in settings.items() if name not in _TOOL_SETTINGS}
    else:
        facts["excerpts"] = step.start["request"]
    if result:
        facts |= {"replies": result["response"]["choices"], "provider": result["provider"], "usage": result["usage"]}
    return facts | spending_facts([step])


def _sent(step: Facts) -> Iterator[tuple[str, str]]:
    if "excerpts" in step:
        yield "Excerpts (the release that made this call kept no more)", _fields(step["excerpts"])
    elif "messages" not in step:
        yield "Request", _fields(step["request"])
    else:
        yield "Settings", _fields(step["settings"])
        for tool in step["tools"]:
            yield "Tool", _as_text(tool.get("function", tool))
        for number, message in enumerate(step["messages"], 1):
            speaker = f" ({message['name']})" if message.get("name") else ""
            yield f"Message {number}, {message.get('role')}{speaker}", message_body(message)


def _came_back(step: Facts) -> Iterator[tuple[str, str]]:
    for choice in step.get("replies", ()):
        if reasoning := choice.get("reasoning"):
            yield "Reasoning", reasoning
        yield f"Reply ({choice.get('finish_reason') or 'stop'})", message_body(choice["message"])
    if "result" in step:
        yield "Result", step["outcome"] if step["kind"] in ("step", "question") else _fields(step["result"])
    if "error" in step:
        yield "Error", step["error"]


def _fields(fields: Facts) -> str:
    texts = {name: _as_text(value) for name, value in fields.items() if value not in (None, "")}
    return "\n".join(
        f"{name}:\n{indented(text)}" if "\n" in text else f"{name}: {text}" for name, text in texts.items()
    )


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _sections(sections: Iterator[tuple[str, str]]) -> list[str]:
    return [f"{printable(heading)}:\n{indented(text)}" for heading, text in sections]


def _steps_job_by_job(parent: Node) -> Iterator[Node]:
    """Steps in order, except that a stretch of side-by-side jobs is listed one job after another."""
    in_order = sorted(parent.children, key=lambda node: node.line)
    for _, stretch in groupby(in_order, key=lambda node: node.lane == MAIN_LANE):
        for node in sorted(stretch, key=lambda node: node.lane):
            if node.kind != CHAT:
                yield node
            yield from _steps_job_by_job(node)


def _difference(pair: tuple[Node | None, ...], prompts: list[Prompts]) -> Facts | None:
    first, second = pair
    if first is None or second is None:
        return {"differs_in": "length", "steps": [each and step_facts(each, False) for each in pair]}
    is_same_request = first.start["digest"] == second.start["digest"]
    if is_same_request and _outcome_of(first) == _outcome_of(second):
        return None
    steps = [_whole(first, prompts[0]), _whole(second, prompts[1])]
    # Digests also hold the ids of tool calls, which servers make up. So the text decides.
    for what, sections in (("request", _sent), ("result", _came_back)):
        before, after = ("\n".join(_sections(sections(step))).splitlines() for step in steps)
        has_other_facts = what == "request" and first.kind == "step" and not _is_same_step(first, second)
        if before != after or has_other_facts:
            lines = list(difflib.unified_diff(before, after, n=_CONTEXT_LINES, lineterm=""))[2:]
            return {"differs_in": what, "steps": [step_facts(each, False) for each in (first, second)], "diff": lines}
    return None


def _outcome_of(step: Node) -> Any:
    return step.state, step.end.get("result"), step.end.get("message"), step.start.get("facts")


def _is_same_step(first: Node, second: Node) -> bool:
    return all(first.start.get(name) == second.start.get(name) for name in ("digest", "facts"))
