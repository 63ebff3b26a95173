"""What a question asks a person to approve, and which answers say yes and no to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from convo.runtime._errors import MisuseError

YES = ("y", "yes")


class Approval(NamedTuple):
    """It is in no digest, and is plain data, so that a journal can keep it with a question that waits."""

    # A tool that requires approval needs a yes. Elsewhere Enter approves, and a yes may be taken for a reply.
    approving_answer: str
    tool_calls: Sequence[dict[str, Any]] = ()
    code_blocks: Sequence[dict[str, str]] = ()

    @staticmethod
    def required(approval: "Approval | None") -> "Approval":
        if approval is None:
            raise MisuseError("This question is not an approval. Answer it with text, using respond.")
        return approval

    def refusing_answer(self, reason: str) -> str:
        """The reason, unless it would approve."""
        if not isinstance(reason, str):
            raise TypeError(f"The reason for a refusal is text, not {type(reason).__name__}.")
        return "No." if reason.strip().lower() in ("", *YES) else reason


def approval_fields(approval: Approval | None) -> dict[str, Any]:
    """How a question shows its approval, in an event and in a run that waits alike."""
    if approval is None:
        return {}
    calls, blocks = list(approval.tool_calls), list(approval.code_blocks)
    return {"is_approval": True, "tool_calls": calls, "code_blocks": blocks, "_approval": approval}
