"""Every rule that ends a chat, for pairs and groups alike. Nothing here does any I/O.

| When                                                          | `stop_reason`      |
|---------------------------------------------------------------|--------------------|
| The program's `is_termination_msg` says so                    | "terminated"       |
| By default: a message is exactly the stop word                | "terminated"       |
| By default: a model ends its reply with it ("signs off")      | "terminated"       |
| ...and that reply has code which can run: once that succeeds  | "terminated"       |
| By default, under `run()` with no person: a finished answer   | "terminated"       |
| An agent has replied by itself as often in a row as it may    | "max_auto_replies" |
| An agent would send a model a second empty reply in a row     | "idle"             |
| ...or any empty reply to a structured answer                  | "idle"             |
| A person types `EXIT`                                         | "human_exit"       |

The loops that count turns and rounds, budgets, guardrails and `StopRun` add their own reasons: see `StopReason`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from convo.runtime._chat import StopReason
from convo.runtime._code_report import reports_success
from convo.runtime._messages import MessageDict, Origin, content_text, has_calls
from convo.runtime._wording import STOP_WORD

EXIT = "exit"

_WORD = rf"(?<![A-Za-z0-9_]){STOP_WORD}(?![A-Za-z0-9_])"
_TRAILING_MARKS = " \t\r\n*.!。！"
_ANYWHERE = re.compile(rf"\*{{0,2}}{_WORD}\*{{0,2}}(?:[.!。！]\*{{0,2}}(?=\s*+\Z))?")
_AT_THE_END = re.compile(rf"{_WORD}\Z")

Predicate = Callable[[MessageDict], Any]


class Ending(Enum):
    """What one message means for its chat."""

    NOT_YET = auto()
    NOW = auto()
    IF_ITS_CODE_SUCCEEDS = auto()


class StopRules:
    """One agent's settings for the rules, and its count of automatic replies."""

    def __init__(self, predicate: Predicate | None, reply_limit: int) -> None:
        if not (predicate is None or callable(predicate)):
            raise TypeError(f"is_termination_msg must be a function of a message, not {predicate!r}.")
        self.predicate = predicate or is_stop_word
        self.ends_on_answer = False
        self.reply_limit = reply_limit
        self.reply_limits: dict[Any, int] = _LimitsBySender(self)
        self.reply_counts: dict[Any, int] = defaultdict(int)

    def __copy__(self) -> "StopRules":
        twin = StopRules(self.predicate, self.reply_limit)
        twin.reply_limits.update(self.reply_limits)
        twin.reply_counts, twin.ends_on_answer = self.reply_counts, self.ends_on_answer
        return twin

    @property
    def is_default(self) -> bool:
        """A program's own predicate replaces all of the default rule."""
        return self.predicate is is_stop_word

    def ending(self, message: MessageDict, origin: Origin, has_code_to_run: Callable[[], object]) -> Ending:
        if self.matches(message):
            return Ending.NOW
        if not self.is_default:
            return Ending.NOT_YET
        if signs_off(message, origin):
            return Ending.IF_ITS_CODE_SUCCEEDS if has_code_to_run() else Ending.NOW
        is_answer = self.ends_on_answer and not has_calls(message) and not has_code_to_run()
        return Ending.NOW if is_answer else Ending.NOT_YET

    def matches(self, message: MessageDict) -> bool:
        """What the predicate alone says."""
        try:
            return bool(self.predicate(message))
        except (AttributeError, TypeError, KeyError):
            if message.get("content") is not None:
                raise
        # The usual predicates treat content as text, and that of a tool call is null.
        return bool(self.predicate(message | {"content": ""}))

    def ends_with_report(self, report: str, on_message: MessageDict, origin: Origin) -> bool:
        """Whether this report on a message's code is the last word of the chat."""
        return self.is_default and reports_success(report) and signs_off(on_message, origin)

    def limit_for(self, sender: Any) -> int:
        try:
            return self.reply_limit if sender is None else self.reply_limits[sender]
        except KeyError:  # a program has put a plain dict there
            return self.reply_limit

    def reason_to_stop(self, sender: Any, *, message_ends_chat: bool) -> StopReason | None:
        """Why this agent will not reply by itself, if it will not."""
        if message_ends_chat:
            return "terminated"
        return "max_auto_replies" if self.reply_counts[sender] >= self.limit_for(sender) else None


class _LimitsBySender(dict[Any, int]):
    """Gives the agent's usual limit for a sender that has none of its own."""

    def __init__(self, rules: StopRules) -> None:
        self._rules = rules

    def __missing__(self, sender: Any) -> int:
        return self._rules.reply_limit


def is_stop_word(message: MessageDict) -> bool:
    return content_text(message.get("content")) == STOP_WORD


def signs_off(message: MessageDict, origin: Origin) -> bool:
    """Whether a model ended its reply with the stop word. A task or a result may only be quoting it."""
    if not origin.from_model or origin.relayed or has_calls(message):
        return False
    ending = content_text(message.get("content")).rstrip(_TRAILING_MARKS)[-len(STOP_WORD) - 1 :]
    return _AT_THE_END.search(ending) is not None


def is_idle(history: Sequence[MessageDict], last_origin: Origin, own_name: str) -> bool:
    """Whether a model has just answered this agent's empty reply. A second one would pay for the same answer again."""
    if len(history) < 2 or not last_origin.from_model:
        return False
    return history[-2].get("content") == "" and history[-2].get("name") == own_name


def is_structured_answer(message: MessageDict, origin: Origin, client: Any) -> bool:
    """Whether a model that was asked for JSON gave it. Such a reply has no room for the stop word."""
    formats = (entry.response_format for entry in getattr(client, "_entries", ()))
    if not origin.from_model or origin.relayed or all(each in (None, {"type": "text"}) for each in formats):
        return False
    try:
        return isinstance(json.loads(content_text(message.get("content"))), dict | list)
    except ValueError:
        return False


def without_closing_stop_word(text: str) -> str:
    found = _AT_THE_END.search(text.rstrip(_TRAILING_MARKS))
    return (text[: found.start()].rstrip("*") if found else text).strip()


def conclusion(messages: Sequence[MessageDict]) -> str:
    """The last message that says something, less the stop word."""
    texts = (_ANYWHERE.sub("", content_text(message.get("content"))) for message in reversed(messages))
    return next((text for text in texts if text.strip()), "")
