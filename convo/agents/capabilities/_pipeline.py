"""`TransformMessages`.

Every reply function sees the transformed messages, not just the model. The built-in transforms exist to shape a
request, so they are kept from changing what else the agent does: the code that it runs, and when it stops.
"""

import re
from collections.abc import Iterable
from functools import partial

from convo.agents._conversable import ConversableAgent
from convo.agents._stopping import is_stop_word, signs_off
from convo.agents.capabilities._helpers import rewritten, with_text_added
from convo.agents.capabilities._protocols import AgentCapability, MessageTransform
from convo.agents.capabilities._transforms import (
    MessageHistoryLimiter,
    MessageTokenLimiter,
    TextMessageCompressor,
    TextMessageContentName,
)
from convo.io._transcript import is_silent, say
from convo.runtime._errors import MisuseError
from convo.runtime._messages import MessageDict, Origin, content_text, copy_plain
from convo.runtime._wording import STOP_WORD

_BUILT_IN = (MessageHistoryLimiter, MessageTokenLimiter, TextMessageCompressor, TextMessageContentName)
_AS_IF_FROM_A_MODEL = Origin(from_model=True)


class TransformMessages(AgentCapability):
    """A capability that changes the messages which an agent is about to answer. Its history stays as it is.

    The built-in transforms keep a chat working:

    - A tool call and its results stay or go together. The latest message or call always stays, even past a limit.
    - They neither add nor remove a closing TERMINATE in the latest message.
    - They are skipped when the agent is about to run code, so that the code runs whole, and once.

    Args:
        transforms: What to apply, in order. A system message at the start is kept from them.
        verbose: Whether each transform that changed something says so in the transcript. A silent chat prints nothing.

    Example:
        ```python
        TransformMessages(transforms=[MessageHistoryLimiter(max_messages=10)]).add_to_agent(assistant)
        ```
    """

    def __init__(self, *, transforms: Iterable[MessageTransform] = (), verbose: bool = True) -> None:
        self._transforms = transforms if isinstance(transforms, list) else list(transforms)
        self._verbose = verbose
        for each in self._transforms:
            if isinstance(each, type) or not hasattr(each, "apply_transform"):
                raise MisuseError(f"A transform is an object with apply_transform(messages), not {each!r}.")

    def add_to_agent(self, agent: ConversableAgent) -> None:
        """Apply the transforms before each reply of `agent`."""
        agent.register_hook("process_all_messages_before_reply", partial(self._transform_messages, agent=agent))

    def _transform_messages(
        self, messages: list[MessageDict], agent: ConversableAgent | None = None
    ) -> list[MessageDict]:
        system = messages[:1] if messages and messages[0].get("role") == "system" else []
        current = messages[len(system) :]
        for transform in self._transforms:
            is_built_in = type(transform) in _BUILT_IN
            changed = _apply_built_in(transform, current, agent) if is_built_in else _apply_own(transform, current)
            if self._verbose and hasattr(transform, "get_logs") and not is_silent(agent):
                line, had_effect = transform.get_logs(current, changed)
                if had_effect:
                    say(line, "yellow")
            current = changed
        return copy_plain(system + current)


def _apply_built_in(
    transform: MessageTransform, messages: list[MessageDict], agent: ConversableAgent | None
) -> list[MessageDict]:
    if agent is None or not messages:
        return transform.apply_transform(messages)
    if agent._code_runner.pending_blocks(messages):
        return messages
    *earlier, latest = transform.apply_transform(messages)
    changed = [*earlier, _with_same_effect(latest, messages[-1], agent)]
    # Without the reply that reported on it, old code would look as if it were waiting to be run.
    return messages if agent._code_runner.pending_blocks(changed) else changed


def _apply_own(transform: MessageTransform, messages: list[MessageDict]) -> list[MessageDict]:
    changed = transform.apply_transform(copy_plain(messages))
    if not isinstance(changed, list):
        name = type(transform).__name__
        raise MisuseError(f"{name}.apply_transform must return a list of messages, not {type(changed).__name__}.")
    return changed


def _with_same_effect(latest: MessageDict, original: MessageDict, agent: ConversableAgent) -> MessageDict:
    """The latest message, mended if the transform added or removed a sign that the agent acts on."""
    if latest == original or is_stop_word(original):
        return original
    if agent._code_execution_config is not False:
        from convo.coding._executor import ends_in_open_block

        if not ends_in_open_block(content_text(original.get("content"))):
            latest = rewritten(latest, lambda text: _before_last_fence(text) if ends_in_open_block(text) else text)
    signed_off = signs_off(original, _AS_IF_FROM_A_MODEL)
    if signs_off(latest, _AS_IF_FROM_A_MODEL) == signed_off:
        return latest
    return with_text_added(latest, after=f"\n{STOP_WORD}" if signed_off else "…")


def _before_last_fence(text: str) -> str:
    return text[: max((fence.start() for fence in re.finditer("`{3,}|~{3,}", text)), default=0)]
