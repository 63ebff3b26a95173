"""Aggregators turn a memory into the messages that a model is sent."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from convo.layers._messages import ENVIRONMENT, text_of, to_model_message
from convo.layers.memory import Memory
from convo.layers.prompts._template import PromptTemplate
from convo.layers.schema import AgentMessage, ToolStatusCode
from convo.runtime._errors import ConfigError
from convo.runtime._messages import MessageDict

__all__ = ["DefaultAggregator", "FewshotAggregator", "InternLMToolAggregator"]

_THOUGHT_ROLES = ("thought", "language")


class DefaultAggregator:
    """Builds a request from the system prompt, the parser's instruction and the memory.

    Consecutive text messages from others are joined into one, with a newline between them.
    """

    def aggregate(
        self, messages: Memory, name: str, parser: Any = None, system_instruction: Any = None
    ) -> list[MessageDict]:
        """Return the messages to send to the model, in OpenAI's format.

        Args:
            messages: The session's memory.
            name: The agent's name. Its own messages get the role "assistant".
            parser: If it has `format_instruction()`, that text is added to the system message.
            system_instruction: The system prompt: text, a message dict, or a list of them.
        """
        request = _opening(system_instruction, parser) + self._examples()
        for message in (to_model_message(each, name) for each in messages.get_memory()):
            if request and _is_users_text(request[-1]) and _is_users_text(message):
                request[-1]["content"] += f"\n{message['content']}"
            else:
                request.append(message)
        return request

    @staticmethod
    def aggregate_system_intruction(system_instruction: Any) -> list[MessageDict]:
        """Return `system_instruction` (text, a message or a list) as a new list of messages. Lagent spells it so."""
        return with_instruction(system_instruction, "")

    def _examples(self) -> list[MessageDict]:
        return []


class FewshotAggregator(DefaultAggregator):
    """Puts example messages between the system prompt and the memory.

    Args:
        few_shot: The examples, each a dict with a "role" and a "content".

    Raises:
        ConfigError: If an example is not such a dict.
    """

    def __init__(self, few_shot: Iterable[MessageDict] | None = None) -> None:
        self.few_shot = _checked(few_shot or [], "few_shot")

    def _examples(self) -> list[MessageDict]:
        return [dict(each) for each in self.few_shot]


class InternLMToolAggregator(DefaultAggregator):
    """Builds a request for an agent with a `ToolParser`, with a role of their own for the results of tools.

    A reply is shown only up to the end of its call, so the model never sees a result that it imagined.

    For a loop of your own, use it in an `Agent` with a `ToolParser`, and give the executor an
    `InternLMActionProcessor`.

    Args:
        environment_role: The role of the results. A server gets "environment" as "user". A back end of your own gets it
            as it is.
        environment_begin, environment_end: Put around each result.
        user_names: The senders who are users. Whatever anyone else sends counts as a result.
        few_shot: Example conversations, each a list of message dicts. Besides the usual roles, they may have those
            that `AgentForInternLM.get_steps` gives.

    Raises:
        ConfigError: If an example is not such a list.
    """

    def __init__(
        self,
        environment_role: str = ENVIRONMENT,
        environment_begin: str = "",
        environment_end: str = "",
        user_names: Iterable[str] | None = None,
        few_shot: Iterable[Iterable[MessageDict]] | None = None,
    ) -> None:
        self.environment_role = environment_role
        self.environment_begin = environment_begin
        self.environment_end = environment_end
        self.user_names = list(user_names or ["user"])
        self.few_shot = [_checked(each, "each conversation of few_shot") for each in few_shot or ()]

    def aggregate(
        self, messages: Memory, name: str, parser: Any = None, system_instruction: Any = None
    ) -> list[MessageDict]:
        request = _opening(system_instruction, parser)
        for example in self.few_shot:
            request += self._example(example, parser)
        tool_type = None
        for message in messages.get_memory():
            if message.sender == name:
                request.append({"role": "assistant", "content": _as_written(message, parser)})
                tool_type = message.formatted.get("tool_type") if isinstance(message.formatted, Mapping) else None
            elif message.sender in self.user_names:
                request.append(to_model_message(message, name))
            else:
                request.append(self._result(text_of(message), tool_type))
        return request

    def _result(self, text: str, tool_type: str | None) -> MessageDict:
        content = f"{self.environment_begin}{text}{self.environment_end}"
        return {"role": self.environment_role, "content": content} | ({"name": tool_type} if tool_type else {})

    def _example(self, steps: list[MessageDict], parser: Any) -> list[MessageDict]:
        shown: list[MessageDict] = []
        for before, step in zip([{}, *steps], steps, strict=False):
            role, content = step["role"], step["content"]
            if role in ("system", "user", "assistant"):
                shown.append(dict(step))
            elif role in _THOUGHT_ROLES:
                shown.append({"role": "assistant", "content": content})
            elif role == "tool" and "name" in step:
                thought = shown.pop()["content"] if before.get("role") in _THOUGHT_ROLES else ""
                call = {"tool_type": step["name"], "thought": thought, "action": content}
                shown.append({"role": "assistant", "content": parser.format_response(call)})
            elif role in (ENVIRONMENT, self.environment_role):
                bare = content.removeprefix(self.environment_begin).removesuffix(self.environment_end)
                shown.append(self._result(bare, step.get("name")))
            else:
                raise ConfigError(
                    f"few_shot cannot show {step!r}. A role is system, user, assistant, thought, environment, or tool "
                    'with its type as "name".'
                )
        return shown


def _as_written(reply: AgentMessage, parser: Any) -> str:
    is_call = isinstance(reply.formatted, Mapping) and reply.formatted.get("status") == ToolStatusCode.VALID_TOOL
    return parser.format_response(reply.formatted) if is_call and hasattr(parser, "format_response") else text_of(reply)


def _opening(system_prompt: Any, parser: Any) -> list[MessageDict]:
    instruction = parser.format_instruction() if hasattr(parser, "format_instruction") else ""
    if isinstance(instruction, Mapping | list):  # a parser written for Lagent may give messages
        return with_instruction(system_prompt, "") + with_instruction(instruction, "")
    return with_instruction(system_prompt, instruction)


def with_instruction(system_prompt: Any, instruction: str) -> list[MessageDict]:
    """Add `instruction` to the system prompt's first message, since many chat templates allow only one."""
    if isinstance(system_prompt, PromptTemplate):
        system_prompt = str(system_prompt)
    if isinstance(system_prompt, str) and system_prompt:
        system_prompt = {"role": "system", "content": system_prompt}
    messages = _checked([system_prompt] if isinstance(system_prompt, Mapping) else system_prompt or [], "system_prompt")
    if instruction and messages and messages[0]["role"] == "system":
        messages[0]["content"] += f"\n\n{instruction}"
    elif instruction:
        messages.insert(0, {"role": "system", "content": instruction})
    return messages


def _checked(given: Any, what: str) -> list[MessageDict]:
    messages = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(each, Mapping) and each.keys() >= {"role", "content"} for each in messages):
        raise ConfigError(f'Each message in {what} must be a dict with a "role" and a "content"; it is {given!r}.')
    return [dict(each) for each in messages]


def _is_users_text(message: MessageDict) -> bool:
    return message["role"] == "user" and isinstance(message["content"], str)


if not TYPE_CHECKING:
    __path__ = []  # in Lagent this is a package
