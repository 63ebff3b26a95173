"""What a question asks a person to approve, and which answers say yes and no to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from convo.runtime._errors import MisuseError

YES = ("y", "yes")


class Approval(NamedTuple):
    """It is in no digest. A journal keeps it, as a list in this order, with a question that waits."""

    # A tool that requires approval needs a yes. Elsewhere Enter approves, and a yes may be taken for a reply.
    approving_answer: str
    tool_calls: Sequence[dict[str, Any]] = ()
    code_blocks: Sequence[dict[str, str]] = ()


class Answerable:
    """A question that a program can answer, whether it came in an event or from a run that waits."""

    _approval: Approval | None

    def respond(self, text: str) -> None:
        """Answer with `text`."""
        raise NotImplementedError

    def approve(self) -> None:
        """Let the calls or the code run. It raises as `respond` does, and `ValueError` if this is no approval."""
        self.respond(self._what_to_approve().approving_answer)

    def refuse(self, reason: str = "") -> None:
        """Keep the calls or the code from running, and tell the model the `reason`. It raises as `approve` does."""
        self._what_to_approve()
        check_answer(reason)
        self.respond("No." if reason.strip().lower() in ("", *YES) else reason)  # those would approve

    def _what_to_approve(self) -> Approval:
        if self._approval is None:
            raise MisuseError("This question is not an approval. Answer it with text, using respond.")
        return self._approval


def check_answer(text: object) -> None:
    if not isinstance(text, str):
        raise TypeError(f"An answer is text, not {type(text).__name__}. For yes or no, use approve() or refuse().")


def approval_fields(approval: Approval | None) -> dict[str, Any]:
    """The fields by which an `Answerable` shows what it asks to approve."""
    if approval is None:
        return {}
    calls, blocks = list(approval.tool_calls), list(approval.code_blocks)
    return {"is_approval": True, "tool_calls": calls, "code_blocks": blocks, "_approval": approval}
