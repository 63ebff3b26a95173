"""AG2's import path for this name."""

from convo.models._custom import ModelClient

__all__ = ["ModelClient"]
