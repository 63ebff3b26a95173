"""What `convo doctor` asks of a model. Each check returns a note if it passes, and raises if not."""

import warnings
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

import convo
from convo.runtime._errors import ModelError
from convo.runtime._events import Event, TokenDelta, watching
from convo.runtime._messages import content_text

Config = dict[str, Any]

_TIMEOUT_SECONDS = 20
_DEEP_TIMEOUT_SECONDS = 120
_DEEP_MAX_TOKENS = 4096  # room for a model that reasons first
_LOCKER_CODE = "7391"


class _Capital(BaseModel):
    city: str


def answers(entry: Config) -> str:
    """Send one short request. An empty reply will do, as reasoning may use up so low a limit."""
    config = _probing(entry, max_tokens=16, timeout=_TIMEOUT_SECONDS)
    convo.OpenAIWrapper(**config).create(prompt="Say OK.")
    return "answers"


def _tool_loop(entry: Config) -> str:
    asked = []

    def locker_code(locker: int) -> str:
        asked.append(locker)
        return _LOCKER_CODE

    assistant, user = _speaker("assistant", _probing(entry)), _silent_user()
    convo.register_function(locker_code, caller=assistant, executor=user, description="Look up a locker's code.")
    task = "Use the tool to look up the code of locker 12, and tell me that code."
    result = user.initiate_chat(assistant, message=task, max_turns=2, silent=True)
    if not asked:
        raise ModelError("it did not call the tool; use a model, and a server, that support tools")
    if _LOCKER_CODE not in content_text(result.chat_history[-1].get("content")):
        raise ModelError("it called the tool, but did not report the result")
    return "called a tool and used its result"


def _stream(entry: Config) -> str:
    events: list[Event] = []
    assistant = _speaker("assistant", _probing(entry) | {"stream": True})
    with watching(events.append):
        _silent_user().initiate_chat(assistant, message="Count from 1 to 10.", max_turns=1, silent=True)
    if not (pieces := sum(isinstance(event, TokenDelta) for event in events)):
        raise ModelError("no text was streamed")
    return f"came in {pieces} piece{'s' * (pieces > 1)}"


def _structured_reply(entry: Config) -> str:
    client = convo.OpenAIWrapper(config_list=[_probing(entry) | {"response_format": _Capital}])
    client.create(prompt="Which city is the capital of Norway?")
    return "fits its schema"


def _group(entry: Config) -> str:
    """A member speaks twice running and a summary follows, which gives the orders of roles that servers refuse."""
    config = _probing(entry)
    poet = _speaker("poet", config, "Reply with one short line of verse.")
    critic = _speaker("critic", config, "Judge the verse in one short sentence.")
    user, turns = _silent_user(), iter((poet, poet, "auto"))
    group = convo.GroupChat([user, poet, critic], [], 4, speaker_selection_method=lambda *_: next(turns))
    manager = convo.GroupChatManager(group, llm_config=config, is_termination_msg=lambda _: False)
    with warnings.catch_warnings(record=True) as caught:  # a summary that fails only warns
        warnings.simplefilter("always")
        user.initiate_chat(manager, message="A verse about rain.", summary_method="reflection_with_llm", silent=True)
    if problems := [str(each.message) for each in caught if "No model answered" in str(each.message)]:
        raise ModelError(problems[0])
    return "chose a speaker, spoke twice running and summed up"


DEEP_CHECKS: dict[str, Callable[[Config], str]] = {
    "tool loop": _tool_loop,
    "stream": _stream,
    "structured reply": _structured_reply,
    "group": _group,
}


def _probing(entry: Config, *, max_tokens: int = _DEEP_MAX_TOKENS, timeout: int = _DEEP_TIMEOUT_SECONDS) -> Config:
    """The entry with no retries and no cache, and with nothing that would make it answer in some other form."""
    has_own_limit = entry.keys() & {"max_tokens", "max_completion_tokens", "max_output_tokens", "thinking"}
    neutral = {"max_retries": 0, "stream": False, "cache_seed": None, "response_format": None, "tools": None}
    return ({} if has_own_limit else {"max_tokens": max_tokens}) | entry | neutral | {"timeout": timeout}


def _speaker(name: str, config: Config, role: str = "Answer briefly.") -> "convo.ConversableAgent":
    return convo.ConversableAgent(name, role, human_input_mode="NEVER", llm_config=config)


def _silent_user() -> "convo.ConversableAgent":
    return convo.ConversableAgent("user", human_input_mode="NEVER", default_auto_reply="Go on.")
