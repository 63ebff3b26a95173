"""What agents remember. Give one to an agent as `memory=`, or to a `ConversableAgent` with `add_to_agent`."""

from typing import TYPE_CHECKING

from convo.layers._lagent_names import other_names
from convo.layers.memory._memory import Memory, MemoryWithHistory, NoneMemory, SummaryMemory, VectorMemory

__all__ = ["Memory", "MemoryWithHistory", "NoneMemory", "SummaryMemory", "VectorMemory"]

if not TYPE_CHECKING:
    __getattr__ = other_names(__name__)
