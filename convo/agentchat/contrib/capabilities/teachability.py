"""AutoGen's import path for these names."""

from convo.knowledge._memories import MemoStore
from convo.knowledge._teach import Teachability

__all__ = ["MemoStore", "Teachability"]
