"""One step of a stored run in full, and where two runs part: as plain data for `--json`, and as text made from that."""

import difflib
import json
import re
from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import Any

from convo.cli._run_views import (
    Facts,
    indented,
    printable,
    spending_facts,
    step_facts,
    steps_text,
    tokens_text,
    totals_text,
)
from convo.journal import _manage
from convo.journal._format import CHAT, MAIN_LANE, ROOT, History, Node
from convo.journal._prompts import NOTE_ROLE, Prompts
from convo.journal._store import Store
from convo.runtime._errors import ConfigError
from convo.runtime._messages import PROVIDER_FIELDS, content_text

_TOOL_SETTINGS = ("tools", "functions")
_CONTEXT_LINES = 2
_LONG_DATA = re.compile(r"[A-Za-z0-9+/=]{200,}")
_MADE_UP_BY_SERVERS = ("id", "tool_call_id", PROVIDER_FIELDS)


def whole_step(store: Store, name: str, number: int) -> Facts:
    history = _manage.history_of(store, name)
    if not 1 <= number <= len(history.steps):
        choose = f"Choose from 1 to {len(history.steps)}" if history.steps else "It has none"
        raise ConfigError(f"The run {name!r} has no step {number}. {choose}.")
    return _whole(history.nodes[number], Prompts(history, store), is_running=store.is_open(name))


def whole_step_text(step: Facts) -> str:
    figures = [step["state"].replace("_", " "), f"{step['seconds']:,.2f} s"]
    if "usage" in step:
        usage = step["usage"]
        figures += [
            f"{usage['prompt_tokens']:,} in + {usage['completion_tokens']:,} out = {tokens_text(step)}",
            "from the cache" if usage["cached"] else f"${usage['cost']:,.4f}",
        ]
    heading = printable(f"[{step['step']}] {step['title']}: {', '.join(figures)}")
    return "\n\n".join([heading, *_sections(_sent(step)), *_answered_by(step), *_sections(_came_back(step))])


def _answered_by(step: Facts) -> list[str]:
    if "usage" not in step:
        return []
    text = f"Answered by {step['usage']['model']} ({step['provider']})."
    fallback = f" That is entry {step['entry']} of the config list; the settings above are those of the first."
    return [printable(text + (fallback if step["entry"] > 1 else ""))]


def comparison(store: Store, first: str, second: str) -> Facts:
    """Steps are paired job by job, so that the order in which side-by-side jobs happened to run is no difference."""
    histories = [_manage.history_of(store, name) for name in (first, second)]
    prompts = [Prompts(history, store) for history in histories]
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
    alike = steps_text(same)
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
    totals = (f"{name}: {totals_text(each)}" for name, each in zip(names, facts["totals"], strict=True))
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
        facts["entry"] = result["entry"] + 1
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
        messages = (each for message in step["messages"] for each in message.get("tool_responses") or [message])
        for number, message in enumerate(messages, 1):
            about = ", ".join(filter(None, map(message.get, ("role", "name", "tool_call_id"))))
            yield f"Message {number} ({about})", _body(message)


def _body(message: Facts) -> str:
    """With a line for each picture, sound or file, and the id of each call."""
    content = message.get("content")
    lines = [_part_text(part) for part in content] if isinstance(content, list) else [content_text(content).rstrip()]
    calls = [(call.get("function") or {}, call.get("id")) for call in message.get("tool_calls") or ()]
    calls += [(message["function_call"], None)] if message.get("function_call") else []
    lines += [
        f"Calls {call.get('name')}({call.get('arguments')})" + (f" as {id_}" if id_ else "") for call, id_ in calls
    ]
    return "\n".join(filter(None, lines)) or "(empty)"


def _part_text(part: Any) -> str:
    if not isinstance(part, dict) or part.get("type") == "text":
        return content_text([part])
    return _LONG_DATA.sub(lambda data: f"...({len(data[0]):,} characters)", json.dumps(part, ensure_ascii=False))


def _came_back(step: Facts) -> Iterator[tuple[str, str]]:
    for choice in step.get("replies", ()):
        if reasoning := choice.get("reasoning"):
            yield "Reasoning", reasoning
        yield f"Reply ({choice.get('finish_reason') or 'stop'})", _body(choice["message"])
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
        for node in sorted(stretch, key=_lane_in_order):
            if node.kind != CHAT:
                yield node
            yield from _steps_job_by_job(node)


def _lane_in_order(node: Node) -> list[Any]:
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", node.lane)]


def _difference(pair: tuple[Node | None, ...], prompts: list[Prompts]) -> Facts | None:
    first, second = pair
    if first is None or second is None:
        return {"differs_in": "length", "steps": [each and step_facts(each, False) for each in pair]}
    nodes = first, second
    if _fingerprint(first) != _fingerprint(second):
        requests = [_request_of(node, stored) for node, stored in zip(nodes, prompts, strict=True)]
        if requests[0] != requests[1]:
            return _parting("request", nodes, prompts, requests)
    outcomes = [_outcome_of(node) for node in nodes]
    return None if outcomes[0] == outcomes[1] else _parting("result", nodes, prompts, outcomes)


def _parting(what: str, nodes: tuple[Node, Node], prompts: list[Prompts], data: list[Any]) -> Facts:
    """The lines that differ: of the text that `show` prints, or of the `data` if that text hides the difference."""
    steps = [_without_ids(_whole(node, stored)) for node, stored in zip(nodes, prompts, strict=True)]
    before, after = ("\n".join(_sections((_sent if what == "request" else _came_back)(step))) for step in steps)
    notes: list[str] = []
    if before == after:
        before, after = map(_as_text, data)
        notes = [each["content"] for each in steps[0].get("messages", ()) if each.get("role") == NOTE_ROLE]
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=_CONTEXT_LINES, lineterm=""))[2:]
    lines += [f" {note}" for note in notes]  # the difference may lie in those messages
    return {"differs_in": what, "steps": [step_facts(node, False) for node in nodes], "diff": lines}


def _fingerprint(step: Node) -> Facts:
    return {name: step.start.get(name) for name in ("agent", "digest", "facts")}


def _request_of(step: Node, prompts: Prompts) -> Any:
    """A model call's digest also holds the ids of earlier tool calls, which are no real difference."""
    prompt = prompts.of(step.start["digest"]) if step.kind == "model" else None
    if prompt is None or any(message.get("role") == NOTE_ROLE for message in prompt[0]):
        return _fingerprint(step)
    return {"agent": step.start["agent"], "messages": list(map(_message_without_ids, prompt[0])), "settings": prompt[1]}


def _outcome_of(step: Node) -> Facts:
    result = step.end.get("result")
    if result and step.kind == "model":
        result = [_message_without_ids(choice["message"]) for choice in result["response"]["choices"]]
    return {"state": step.state, "result": result, "error": step.end.get("message")}


def _without_ids(step: Facts) -> Facts:
    changed = {"messages": list(map(_message_without_ids, step["messages"]))} if "messages" in step else {}
    replies = [choice | {"message": _message_without_ids(choice["message"])} for choice in step.get("replies", ())]
    return step | changed | {"replies": replies}


def _message_without_ids(message: Facts) -> Facts:
    kept = {name: value for name, value in message.items() if name not in _MADE_UP_BY_SERVERS}
    inner = {
        name: list(map(_message_without_ids, kept[name])) for name in ("tool_calls", "tool_responses") if kept.get(name)
    }
    return kept | inner
