"""The default rule for the end of a chat."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from convo.runtime._messages import MessageDict, Origin, content_text, has_calls

STOP_WORD = "TERMINATE"

_WORD = rf"(?<![A-Za-z0-9_]){STOP_WORD}(?![A-Za-z0-9_])"
_DRESSING = " \t\r\n*.!。！"
_ANYWHERE = re.compile(rf"\*{{0,2}}{_WORD}\*{{0,2}}(?:[.!。！]\*{{0,2}}(?=\s*+\Z))?")
_AT_THE_END = re.compile(rf"{_WORD}\Z")


def is_stop_word(message: MessageDict) -> bool:
    return content_text(message.get("content")) == STOP_WORD


def signs_off(message: MessageDict, origin: Origin) -> bool:
    """Whether a model ended its reply with the stop word. A task or a result may only be quoting it."""
    if not origin.from_model or origin.relayed or has_calls(message):
        return False
    ending = content_text(message.get("content")).rstrip(_DRESSING)[-len(STOP_WORD) - 1 :]
    return _AT_THE_END.search(ending) is not None


def satisfies(predicate: Callable[[MessageDict], Any], message: MessageDict) -> bool:
    try:
        return bool(predicate(message))
    except (AttributeError, TypeError, KeyError):
        if message.get("content") is not None:
            raise
    # The usual predicates treat content as text, and that of a tool call is null.
    return bool(predicate(message | {"content": ""}))


def conclusion(messages: Sequence[MessageDict]) -> str:
    """The last message that says something, less the stop word."""
    texts = (_ANYWHERE.sub("", content_text(message.get("content"))) for message in reversed(messages))
    return next((text for text in texts if text.strip()), "")
