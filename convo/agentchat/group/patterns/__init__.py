"""The groups whose members hand the chat on."""

from convo.groupchat._patterns import (
    AutoPattern,
    DefaultPattern,
    ManualPattern,
    Pattern,
    RandomPattern,
    RoundRobinPattern,
)
from convo.runtime._imports import lazy_exports

__all__ = ["AutoPattern", "DefaultPattern", "ManualPattern", "Pattern", "RandomPattern", "RoundRobinPattern"]

__getattr__ = lazy_exports(__name__, {})  # submodules are attributes
