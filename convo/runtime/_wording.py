"""Words that agents write and views recognise. Programs and journals depend on each of them."""

import re

STOP_WORD = "TERMINATE"
HIDDEN_EXECUTOR = "_Group_Tool_Executor"  # AG2's name, by which programs pick its messages out
HANDOFF_TOOL_PREFIX = "transfer_to_"
CUT_SHORT = "[The last code or tool was stopped before it ended, so it may have done only part of its work.]\n\n"

_HANDING_OVER = "Handing over to "
_HANDOFF_NOTE = re.compile(rf"{_HANDING_OVER}([^.\n]+)\.")


def handoff_note(target: str) -> str:
    return f"{_HANDING_OVER}{target}."


def handoff_target(text: str) -> str | None:
    """Whom a `handoff_note` names, or None for any other text."""
    found = _HANDOFF_NOTE.fullmatch(text)
    return found[1] if found else None
