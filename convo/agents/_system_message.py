"""`UpdateSystemMessage`: a system message that follows the context variables."""

from collections.abc import Callable
from typing import Any

from convo.runtime._annotations import signature_of
from convo.runtime._context import check_template, context_of, fill_template
from convo.runtime._messages import MessageDict


class UpdateSystemMessage:
    """Rewrites an agent's system message before each reply. Put it in `update_agent_state_before_reply`.

    A value goes into the template as plain text, even if it has braces. A missing variable raises `KeyError`.

    Args:
        content_updater: A template with `{name}` for each context variable, or `f(agent, messages)` giving the text.

    Example:
        ```python
        brief = UpdateSystemMessage("You serve {customer}, whose plan is {plan}.")
        clerk = ConversableAgent("clerk", llm_config=config, update_agent_state_before_reply=[brief])
        ```
    """

    def __init__(self, content_updater: str | Callable[[Any, list[MessageDict]], str]) -> None:
        if not callable(content_updater):
            check_template(content_updater)
        else:
            try:
                signature_of(content_updater).bind(None, None)
            except TypeError as error:
                raise ValueError(f"UpdateSystemMessage needs a function of (agent, messages): {error}.") from None
        self.content_updater = content_updater

    def __call__(self, agent: Any, messages: list[MessageDict]) -> None:
        updater = self.content_updater
        text = updater(agent, messages) if callable(updater) else fill_template(updater, context_of(agent))
        if not isinstance(text, str):
            raise TypeError(f"The function of an UpdateSystemMessage must return text, not {text!r}.")
        agent.update_system_message(text)
