"""What a capability, a transform or a compressor of one's own must have."""

from typing import TYPE_CHECKING, Any, Protocol

from convo.runtime._messages import MessageDict

if TYPE_CHECKING:
    from convo.agents._conversable import ConversableAgent


class AgentCapability:
    """Something that can be added to any agent, usually through its hooks."""

    def add_to_agent(self, agent: "ConversableAgent") -> None:
        """Give `agent` this capability. A subclass must define this."""
        raise NotImplementedError(f"{type(self).__name__} must define add_to_agent(agent).")


class MessageTransform(Protocol):
    """A step of `TransformMessages`.

    Only `apply_transform` is required. The termination check, tools, code execution and the model all see what it
    returns. For a tool's reply, the model is sent each entry of `tool_responses` rather than `content`, so a transform
    that redacts must edit those entries. `transforms_util` has helpers.
    """

    def apply_transform(self, messages: list[MessageDict]) -> list[MessageDict]:
        """What to use instead of `messages`, which are a copy and may be edited."""
        ...

    def get_logs(
        self, pre_transform_messages: list[MessageDict], post_transform_messages: list[MessageDict]
    ) -> tuple[str, bool]:
        """A line on how `post_transform_messages` differ from `pre_transform_messages`, and whether they do."""
        ...


class TextCompressor(Protocol):
    """What `TextMessageCompressor` needs."""

    def compress_text(self, text: str, **compression_params: Any) -> dict[str, Any]:
        """A dict with a shorter form of `text` under "compressed_prompt"."""
        ...
