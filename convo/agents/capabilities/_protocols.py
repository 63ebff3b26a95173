"""What a capability, a transform or a compressor of one's own must have."""

from typing import TYPE_CHECKING, Any, Protocol

from convo.runtime._messages import MessageDict

if TYPE_CHECKING:
    from convo.agents._conversable import ConversableAgent


class AgentCapability:
    """Something that can be added to any agent, usually through its hooks."""

    def add_to_agent(self, agent: "ConversableAgent") -> None:
        raise NotImplementedError(f"{type(self).__name__} must define add_to_agent(agent).")


class MessageTransform(Protocol):
    def apply_transform(self, messages: list[MessageDict]) -> list[MessageDict]:
        """The messages to use instead. `TransformMessages` passes a copy, which may be edited."""
        ...

    def get_logs(
        self, pre_transform_messages: list[MessageDict], post_transform_messages: list[MessageDict]
    ) -> tuple[str, bool]:
        """A line that says what changed, and whether anything did."""
        ...


class TextCompressor(Protocol):
    def compress_text(self, text: str, **compression_params: Any) -> dict[str, Any]:
        """A dict with the shorter text under "compressed_prompt"."""
        ...
