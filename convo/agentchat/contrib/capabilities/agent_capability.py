"""AutoGen's import path for these names."""

from convo.agents.capabilities._protocols import AgentCapability

__all__ = ["AgentCapability"]
