"""Why a durable run stops short. Each message says how to go on."""

import shlex

from convo.journal._format import CHAT, Node
from convo.runtime._errors import JournalError

_DETAIL_CHARACTERS = 200


class RunBusyError(JournalError):
    """Another process is running this run."""


class DriftError(JournalError):
    """The program asks for something other than what the journal recorded at this point."""


class _AtStep(JournalError):
    def __init__(self, message: str, run: str = "", step: int = 0) -> None:
        super().__init__(message)
        self.run = run
        self.step = step


class InDoubtError(_AtStep):
    """Code, a tool or a step began and never finished, so it may or may not have taken effect."""


class WaitingError(_AtStep):
    """The run needs a person's answer, and there is nobody to ask just now."""


def drift_error(run: str, node: Node, how: str, remedy: str, *, edited: int) -> DriftError:
    """`edited` is the last step that a fork has kept for a changed program."""
    step, name = next(node.steps_within(), node) if node.kind == CHAT else node, shlex.quote(run)
    fork = f"convo runs fork {name} --at {max(step.id - 1, 0)} NEW_NAME"
    if step.kind == "model" and step.id > edited:
        fork += " (or, to keep this call's answer too, a later step with --edited)"
    return DriftError(
        f"The program has changed at step {step.id} of the run {name} ({step.title}): {how}. {remedy}, "
        f"use a new name, or keep the earlier steps with: {fork}"
    )


def doubt_error(run: str, step: Node) -> InDoubtError:
    request, command = step.start["request"], _answering(run, step)
    detail = str(request.get("code") or request.get("arguments") or "")[:_DETAIL_CHARACTERS]
    problem = (
        f"Step {step.id} of the run {shlex.quote(run)} is in doubt: the {step.title}, began and never finished, so it "
        f"may or may not have taken effect{f': {detail!r}' if detail else ''}. To retry it: {command} retry. "
        f"To skip it: {command} skip. To decide for every such step, set CONVO_IN_DOUBT to retry or skip."
    )
    return InDoubtError(problem, run, step.id)


def waiting_error(run: str, step: Node, prompt: str) -> WaitingError:
    problem = f"The run {run!r} is waiting for a person. {prompt.strip()} Answer with: {_answering(run, step)} ANSWER"
    return WaitingError(problem, run, step.id)


def _answering(run: str, step: Node) -> str:
    return f"convo runs answer {shlex.quote(run)} --step {step.id}"
