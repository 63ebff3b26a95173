"""A run's steps, with their cost, time and prompts. They are read from its journal, and only when a client asks."""

from convo.journal._format import History, Node, Record
from convo.journal._prompts import Prompts
from convo.journal._store import Store
from convo.runtime._messages import called_functions, content_text
from convo.service._progress import safe_text
from convo.service._schemas import PromptMessage, StepDetail, StepView, Usage


def steps_of(journals: Store, run_id: str) -> list[StepView]:
    return list(map(_view, _history(journals, run_id).steps))


def step_in_detail(journals: Store, run_id: str, number: int) -> StepDetail | None:
    history = _history(journals, run_id)
    if number < 1 or (step := history.nodes.get(number)) is None:
        return None
    withheld = bool(step.start.get("withheld"))
    stored = Prompts(history, journals).of(step.start["digest"]) if step.kind == "model" and not withheld else None
    messages = stored and [each for message in stored[0] for each in message.get("tool_responses") or [message]]
    prompt = list(map(_prompt_message, messages)) if messages else None
    return StepDetail(**dict(_view(step)), prompt=prompt, withheld=withheld)


def _history(journals: Store, run_id: str) -> History:
    return History(journals.read(run_id) or [])


def _view(step: Node) -> StepView:
    has_usage = step.kind == "model" and step.state == "finished"
    return StepView(
        step=step.id,
        kind=step.kind,
        agent=step.start["agent"],
        name=safe_text(step.start["request"]["name"]),
        state=step.state,
        seconds=round(step.seconds, 3),
        usage=Usage(**step.end["result"]["usage"]) if has_usage else None,
    )


def _prompt_message(message: Record) -> PromptMessage:
    calls = [f"Calls {call.get('name')}({call.get('arguments')})" for call in called_functions(message)]
    text = "\n".join(filter(None, [content_text(message.get("content")), *calls]))
    name = message.get("name")
    return PromptMessage(role=str(message.get("role", "user")), name=name and safe_text(name), content=safe_text(text))
