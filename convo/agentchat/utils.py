"""AutoGen's import path for these names."""

from convo.agents._model import gather_usage_summary

__all__ = ["gather_usage_summary"]
