"""Aggregators turn a memory into the messages that a model is sent."""

from collections.abc import Iterable, Mapping
from typing import Any

from convo.layers._messages import for_model
from convo.layers.memory import Memory
from convo.runtime._errors import ConfigError
from convo.runtime._messages import MessageDict

__all__ = ["DefaultAggregator", "FewshotAggregator"]


class DefaultAggregator:
    """The system prompt and the parser's instruction, then the memory. Others' messages in a row become one."""

    def aggregate(
        self, messages: Memory, name: str, parser: Any = None, system_instruction: Any = None
    ) -> list[MessageDict]:
        instruction = parser.format_instruction() if hasattr(parser, "format_instruction") else ""
        request = with_instruction(system_instruction, instruction) + self._examples()
        for message in (for_model(each, name) for each in messages.get_memory()):
            if request and _is_users_text(request[-1]) and _is_users_text(message):
                request[-1]["content"] += f"\n{message['content']}"
            else:
                request.append(message)
        return request

    @staticmethod
    def aggregate_system_intruction(system_instruction: Any) -> list[MessageDict]:
        """Text, a message or a list of messages, as a new list of messages. The spelling is Lagent's."""
        return with_instruction(system_instruction, "")

    def _examples(self) -> list[MessageDict]:
        return []


class FewshotAggregator(DefaultAggregator):
    """Puts the `few_shot` messages between the system prompt and the memory."""

    def __init__(self, few_shot: Iterable[MessageDict] | None = None) -> None:
        self.few_shot = _checked(few_shot or [], "few_shot")

    def _examples(self) -> list[MessageDict]:
        return [dict(each) for each in self.few_shot]


def with_instruction(system_prompt: Any, instruction: str) -> list[MessageDict]:
    """One system message holds both, since many chat templates allow no second."""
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
