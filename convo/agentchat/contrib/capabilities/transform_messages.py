"""AutoGen's import path for these names."""

from convo.agents.capabilities._pipeline import TransformMessages
from convo.agents.capabilities._protocols import MessageTransform

__all__ = ["MessageTransform", "TransformMessages"]
