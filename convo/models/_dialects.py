"""What a server demands of a request, and how it words its refusals, as data.

`_vendors` gives each vendor a dialect, and `_lessons` amends one when a server says what it refuses.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

Api = Literal["chat", "responses", "messages"]


@dataclass(frozen=True, slots=True)
class Dialect:
    """What a server accepts. The defaults change nothing in a request.

    Attributes:
        api: The protocol: Chat Completions, OpenAI's Responses or Anthropic's Messages.
        system_role: Whether it accepts a system message. If not, it gets a user message.
        late_system: Whether it heeds a system message that is not the first message.
        unprompted_turns: Whether an assistant message may open the chat, follow another, or come last.
        prefill: Whether an assistant message with no name may come last even so, for the model to continue it.
        user_after_result: Whether a user message may directly follow a tool's result.
        alternate_roles: Whether user and assistant messages must alternate.
        names: Whether it accepts a message's `name`.
        reads_names: Whether that name reaches the model. If not, speakers are named in the text.
        empty_text: Whether it accepts blank content.
        call_id: A pattern that call ids must match. They must then be unique in the request, too.
        calls_without_tools: Whether a request that offers no tools may hold calls. If not, they are told in words.
        returned_fields: Which of the fields that it added to its replies it takes back. None means all.
        calling_message_needs: Fields that a message with calls must have, and what to send where it lacks them.
        first_call_needs: The same, for the first call in each message.
        token_limit: Its name for the limit on a reply's length. None means either.
        refused_settings: The settings that are left out.
        streams: Whether it can stream.
        stream_options: Whether it accepts `stream_options`.
        response_format: How it takes a reply's schema. "any" schema; only a "strict" one with no bounds; "json" mode
            with no schema; or "none" at all.
        shows_schema: Whether it shows that schema to the model. If not, the schema is in the prompt too.
        cache_marker: On the Messages API, where `cache_control` goes.
        adaptive_thinking: On the Messages API, whether the model takes an effort in place of a thinking budget.
        dotted_names: Whether the name of a model or deployment may hold dots.
    """

    api: Api = "chat"

    system_role: bool = True
    late_system: bool = True
    unprompted_turns: bool = True
    prefill: bool = True
    user_after_result: bool = True
    alternate_roles: bool = False

    names: bool = True
    reads_names: bool = True
    empty_text: bool = True

    call_id: str | None = None
    calls_without_tools: bool = True

    returned_fields: frozenset[str] | None = None
    calling_message_needs: Mapping[str, Any] = field(default_factory=dict)
    first_call_needs: Mapping[str, Any] = field(default_factory=dict)

    token_limit: Literal["max_tokens", "max_completion_tokens"] | None = None
    refused_settings: frozenset[str] = frozenset()
    streams: bool = True
    stream_options: bool = True
    response_format: Literal["any", "strict", "json", "none"] = "any"
    shows_schema: bool = False
    cache_marker: Literal["request", "blocks", "none"] = "request"
    adaptive_thinking: bool = True
    dotted_names: bool = True

    def but(self, **changes: Any) -> "Dialect":
        """This dialect with `changes` made."""
        return replace(self, **changes) if changes else self


class Wordings(NamedTuple):
    """Patterns for how a server words a failure. Gateways pass on others' words, so all apply to every server.

    Attributes:
        overflow: The request is too long for the model's context.
        oversize: The request is larger than a rate limit allows, so no wait can help.
        unavailable: The key is bad or the money is spent, whatever the status says.
        filtered: A content filter refused the request.
        transient: Another try may succeed, whatever the status says.
        rejected: The request is at fault. This is for errors inside a stream, which have no status.
        failed_finish: A `finish_reason` which means that the reply broke off.
        cut_finish: A `finish_reason` which means that the reply reached a limit on tokens.
        filtered_finish: A `finish_reason` which means that a filter stopped the reply.
    """

    overflow: str = ""
    oversize: str = ""
    unavailable: str = ""
    filtered: str = ""
    transient: str = ""
    rejected: str = ""
    failed_finish: str = ""
    cut_finish: str = ""
    filtered_finish: str = ""


# Every server accepts an id of this form, so an id that does not fit is replaced by one.
UNIVERSAL_CALL_ID = "[A-Za-z0-9]{9}"

# What stands in for reasoning on a call that another model made.
UNSIGNED_CALL = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
NO_REASONING = {"reasoning_content": ""}

GPT = Dialect(call_id=".{1,40}")
# For a model whose chat template is unknown: many refuse other orders of roles, and most drop `name`.
CAUTIOUS = Dialect(late_system=False, unprompted_turns=False, reads_names=False)
CLAUDE = CAUTIOUS.but(
    prefill=False, names=False, empty_text=False, call_id="[A-Za-z0-9_-]{1,64}", response_format="strict"
)
MESSAGES = CLAUDE.but(api="messages", calls_without_tools=False, token_limit="max_tokens")
GEMINI = CAUTIOUS.but(prefill=False, empty_text=False)
MISTRAL = CAUTIOUS.but(prefill=False, user_after_result=False, names=False, empty_text=False, call_id=UNIVERSAL_CALL_ID)

# At a server that may run any model, the model's name decides. The first pattern found in it wins.
BY_MODEL_NAME = (
    (r"(^|/)(chatgpt|gpt-\d|o\d|codex|ft:gpt)", GPT),
    (r"claude", CLAUDE),
    (r"gemini", GEMINI),
    (r"(mi[sx]|code|dev|magi|mini|pix)s?tral", MISTRAL),
)
