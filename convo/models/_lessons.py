"""Learns from a server's refusal how to ask instead.

A lesson is a change to a dialect. It never removes a limit on tokens, nor anything else that the caller relies on.
"""

import logging
import re
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from convo.models import _dialects as dialects
from convo.models._dialects import Dialect
from convo.models._faults import Failure, FailureKind


class Lesson(NamedTuple):
    """One way to ask differently.

    Attributes:
        advice: What is done about the refusal, for a warning.
        changes: The fields of the dialect that change.
        lasts: Whether it holds for later requests too.
    """

    advice: str
    changes: Mapping[str, Any]
    lasts: bool = True


# Where a model takes only one of two settings, the earlier one here is left out.
_SAMPLING_SETTINGS = (
    "top_k", "min_p", "top_p", "temperature", "frequency_penalty", "presence_penalty", "repetition_penalty",
    "repeat_penalty", "logit_bias", "seed", "stop",
)  # fmt: skip
# Says that something is not accepted at all. A value out of range is the user's to correct.
_NOT_ACCEPTED = (
    r"unsupported|deprecated|unknown|unrecogni[sz]ed|unexpected|extra.(inputs|forbidden)|cannot both"
    r"|(not|n't|no longer) (support|accept|allow|permit|enabled|available|recogni[sz]|implemented|be (set|used|changed)"
    r"|a valid (argument|parameter|field|option))"
    r"|only (be set|the default|\S+ is allowed)|must be \S+ when|(be|or) unset"
)
_OUT_OF_RANGE = r"between \d|out of range"
# A server may ignore a name that it does not know, so a limit that is only too high must keep its name.
_TOO_HIGH = rf"{_OUT_OF_RANGE}|at most|up to \d|too (large|high|big)|exceed|maximum|(less|more|greater) than|[<>]=? ?\d"
_SUGGESTION = r"\b(use|try|set) \S+ instead"
_OTHER_LIMIT = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_UNLESS_ACCEPTED = rf"(?=.*({_NOT_ACCEPTED}))"

# What a server says, and the lesson in it.
_BY_WORDS = (
    (
        r"v1/responses|OperationNotSupported",
        Lesson("using the Responses API", {"api": "responses"}),
    ),
    (
        r"DeploymentNotFound",  # AutoGen strips dots, so its users named their deployments without them
        Lesson("using the deployment's name without dots", {"dotted_names": False}),
    ),
    (
        r"system.{0,40}(beginning|first|start)|role 'system' after|multiple system|only one system",
        Lesson("sending later system messages as the user's", {"late_system": False}),
    ),
    (
        r"(system|developer)'?.(role|message|instruction)s? .{0,8}not (supported|enabled)|not support '?system",
        Lesson("sending system messages as the user's", {"system_role": False}),
    ),
    (
        r"prefill|end with a user|ending with a model|expected last role|last message must"
        r"|assistant messages at the end|successive user or assistant|immediately after a user turn"
        r"|no user query|start with a user",
        Lesson("putting a user turn before each of the model's", {"unprompted_turns": False, "prefill": False}),
    ),
    (
        r"role 'user' after role 'tool'",
        Lesson("putting a turn of the model's after each result", {"user_after_result": False}),
    ),
    (
        r"must alternate|successive user or assistant",
        Lesson("joining neighbouring messages of one role", {"alternate_roles": True}),
    ),
    (
        r"either content or tool_calls|non-empty|must not be empty|non-whitespace",
        Lesson("sending a placeholder for blank messages", {"empty_text": False}),
    ),
    (
        r"tool.?(call|use).{0,30}\bids?\b|tool_call_id",
        Lesson("renaming the ids of calls", {"call_id": dialects.UNIVERSAL_CALL_ID}),
    ),
    (
        r"missing a thought.signature",
        Lesson("marking other models' calls as unsigned", {"first_call_needs": dialects.UNSIGNED_CALL}),
    ),
    (
        r"reasoning_content.{0,60}(passed back|missing)|missing `?reasoning_content",
        Lesson("sending empty reasoning with other models' calls", {"calling_message_needs": dialects.NO_REASONING}),
    ),
    (
        r"encrypted.content|(invalid|corrupted).{0,12}signature|signature.{0,12}(invalid|not valid)|prefix.mismatch",
        Lesson("leaving out earlier reasoning", {"returned_fields": frozenset()}, lasts=False),
    ),
    (
        r"expected `thinking` or|must start with a thinking",
        Lesson(
            "finishing another model's tool loop without thinking",
            {"refused_settings": frozenset({"thinking", "reasoning_effort"})},
            lasts=False,
        ),
    ),
    (
        rf"^{_UNLESS_ACCEPTED}.*(adaptive|effort)",
        Lesson("giving a budget for thinking in place of an effort", {"adaptive_thinking": False}),
    ),
    (
        rf"^{_UNLESS_ACCEPTED}.*stream_options",
        Lesson("leaving out stream_options", {"stream_options": False}),
    ),
    (
        r"verified to stream|'stream' does not support|streaming is not supported|not support streaming",
        Lesson("asking without a stream", {"streams": False}),
    ),
    (
        r"cache_control|prompt caching",
        Lesson("asking without prompt caching", {"cache_marker": "none"}),
    ),
    (
        rf"^{_UNLESS_ACCEPTED}(?=.*messages).*(['`.]name\b|\"name\"(?!:)|\bname$)",
        Lesson("naming speakers in the text", {"names": False}),
    ),
    (
        rf"^{_UNLESS_ACCEPTED}.*(messages\W{{1,3}}\d|property '|reasoning_content)|remove the reasoning",
        Lesson("keeping back the fields that it added to its replies", {"returned_fields": frozenset()}),
    ),
    (
        r"response.?format|json.?(schema|mode|object)|response.mime.type|output_(config\.)?format|structured output"
        r"|text\.format|grammar",
        Lesson("giving the reply's schema only in the prompt", {"response_format": "none"}),
    ),
)


def lessons_in(failure: Failure, dialect: Dialect, body: Mapping[str, Any]) -> Iterator[Lesson]:
    """What `failure` may be saying about the request `body`, made for `dialect`. The likeliest lesson comes first."""
    # llama.cpp gives a chat template's complaint as a 500, and Bedrock refuses prompt caching with a 403.
    if failure.status not in (400, 403, 404, 422, 500) or failure.kind in (FailureKind.OVERFLOW, FailureKind.FILTERED):
        return
    words = failure.words
    if dialect.api == "chat":  # the other protocols have one name for the limit
        yield from _limit_lessons(words, body)
    yield from _setting_lessons(words, body)
    for pattern, lesson in _BY_WORDS:
        if _says(pattern, words):
            yield lesson


def _limit_lessons(words: str, body: Mapping[str, Any]) -> Iterator[Lesson]:
    for name, other in _OTHER_LIMIT.items():
        signs = _says(_NOT_ACCEPTED, words), _mentions(words, other)
        if name in body and _mentions(words, name) and (all if _says(_TOO_HIGH, words) else any)(signs):
            yield Lesson(f"sending {name} as {other}", {"token_limit": other})


def _setting_lessons(words: str, body: Mapping[str, Any]) -> Iterator[Lesson]:
    if not _says(_NOT_ACCEPTED, words) or _says(_OUT_OF_RANGE, words):
        return
    words = re.sub(_SUGGESTION, "", words, flags=re.IGNORECASE)
    for name in _SAMPLING_SETTINGS:
        as_sent = "stop_sequences" if name == "stop" and "stop_sequences" in body else name
        if as_sent in body and _mentions(words, as_sent):
            yield Lesson(f"leaving out {name}", {"refused_settings": frozenset({name})})


def amended(dialect: Dialect, changes: Mapping[str, Any]) -> Dialect:
    """`dialect` with a lesson's `changes`."""
    return dialect.but(**_adding_to(dialect.refused_settings, changes)) if changes else dialect


def _adding_to(refused: frozenset[str], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes`, in which the settings that were `refused` before stay refused."""
    return {**changes, "refused_settings": refused | changes.get("refused_settings", frozenset())}


@lru_cache(maxsize=1024)
def learned_about(subject: Hashable) -> dict[str, Any]:
    """The lasting changes to one model's dialect. They are shared, since a service makes agents for each request."""
    return {}


def adopt(subject: Hashable, lesson: Lesson, failure: Failure) -> None:
    """Keep a `lesson` about `subject` that led from `failure` to an answer, and warn of it once."""
    if lesson.lasts:
        learned = learned_about(subject)
        learned.update(_adding_to(learned.get("refused_settings", frozenset()), lesson.changes))
    if lesson.advice not in (warned := _warned_about(failure.label)):
        warned.add(lesson.advice)
        logging.getLogger("convo").warning(
            "%s refused a request, so convo is %s. It said: %s.", failure.label, lesson.advice, failure.cause
        )


@lru_cache(maxsize=1024)
def _warned_about(label: str) -> set[str]:
    return set()


def _mentions(words: str, setting: str) -> bool:
    """Whether `words` name the setting, in snake or camel case. Gemini says only "Penalty" for either penalty."""
    spellings = setting.replace("_", "_?") + ("|penalty" if setting.endswith("_penalty") else "")
    return _says(rf"\b({spellings})\b", words)


def _says(pattern: str, words: str) -> bool:
    return re.search(pattern, words, re.IGNORECASE | re.DOTALL) is not None
