"""What agents remember. Give one to an agent as `memory=`, or to a `ConversableAgent` with `add_to_agent`."""

from convo.layers.memory._memory import Memory, MemoryWithHistory, NoneMemory, SummaryMemory, VectorMemory

__all__ = ["Memory", "MemoryWithHistory", "NoneMemory", "SummaryMemory", "VectorMemory"]
