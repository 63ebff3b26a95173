"""The ways to sum up a chat."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from convo.agents._model import plain_answer
from convo.agents._stopping import conclusion
from convo.runtime._drive import await_if_needed
from convo.runtime._errors import MisuseError, ModelError
from convo.runtime._messages import MessageDict

SummaryMethod = str | Callable[..., Any] | None

REFLECTION = "reflection_with_llm"
SUMMARY_PROMPT = "State the outcome of the conversation above, with the facts that it reached. Leave out any preamble."


def check_summary_method(method: SummaryMethod, sender: Any, recipient: Any) -> None:
    """Before the chat, so that a mistake costs nothing."""
    if method not in ("last_msg", REFLECTION, None) and not callable(method):
        raise MisuseError(f"summary_method is 'last_msg', '{REFLECTION}', a function or None, not {method!r}.")
    if method == REFLECTION and not _summariser(sender, recipient):
        raise MisuseError(f"summary_method '{REFLECTION}' needs one of the two agents to have an llm_config.")


async def summarise(
    sender: Any, recipient: Any, method: SummaryMethod, args: Mapping[str, Any], said: list[MessageDict]
) -> Any:
    if callable(method):
        return await await_if_needed(method(sender, recipient, dict(args)))
    if method != REFLECTION:
        return conclusion(said) if method else ""
    prompt = args.get("summary_prompt") or sender.DEFAULT_SUMMARY_PROMPT
    if not isinstance(prompt, str) or not isinstance(role := args.get("summary_role") or "system", str):
        raise ValueError("summary_prompt and summary_role must be strings.")
    messages = recipient.chat_messages_for_summary(sender) if hasattr(recipient, "chat_messages_for_summary") else said
    request = [*messages, {"role": role, "content": prompt}]
    try:
        summary = await plain_answer(_summariser(sender, recipient), request, cache=args.get("cache"), beside=sender)
        return summary or conclusion(said)
    except ModelError as error:  # the chat itself is done, and must not be lost
        warnings.warn(f"The summary is the last message, as reflection failed. {error}", stacklevel=2)
        return conclusion(said)


def _summariser(sender: Any, recipient: Any) -> Any:
    return next((agent for agent in (recipient, sender) if getattr(agent, "client", None)), None)
