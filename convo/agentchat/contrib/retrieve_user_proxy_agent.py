"""AutoGen's import path for these names."""

from convo.knowledge._retrieve_proxy import RetrieveUserProxyAgent

__all__ = ["RetrieveUserProxyAgent"]
