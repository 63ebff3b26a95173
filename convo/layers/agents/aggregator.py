"""Aggregators turn a memory into the messages that a model is sent."""

from collections.abc import Iterable, Mapping
from typing import Any

from convo.layers._messages import to_model_message
from convo.layers.memory import Memory
from convo.runtime._errors import ConfigError
from convo.runtime._messages import MessageDict

__all__ = ["DefaultAggregator", "FewshotAggregator"]


class DefaultAggregator:
    """Builds a request from the system prompt, the parser's instruction and the memory.

    Consecutive text messages from others are joined into one.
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
        instruction = parser.format_instruction() if hasattr(parser, "format_instruction") else ""
        request = with_instruction(system_instruction, instruction) + self._examples()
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


def with_instruction(system_prompt: Any, instruction: str) -> list[MessageDict]:
    """Add `instruction` to the system prompt's first message, since many chat templates allow only one."""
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
