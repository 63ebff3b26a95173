"""The embedded model: a small chat model that runs in this process, with no key, no server and no PyTorch."""

from convo.models._embedded._generate import Generation, PromptTooLong, generate
from convo.models._embedded._store import MODEL, is_downloaded

__all__ = ["MODEL", "Generation", "PromptTooLong", "generate", "is_downloaded"]
