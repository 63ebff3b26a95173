"""Agents that answer from documents, and agents that remember what they are taught."""

from typing import TYPE_CHECKING

from convo.runtime._imports import lazy_exports

if TYPE_CHECKING:
    from convo.knowledge._database import StoreError
    from convo.knowledge._memories import Memory
    from convo.knowledge._retrieve import RetrieveAssistantAgent, RetrieveUserProxyAgent
    from convo.knowledge._teach import Teachability, TeachableAgent

__all__ = ["Memory", "RetrieveAssistantAgent", "RetrieveUserProxyAgent", "StoreError", "Teachability", "TeachableAgent"]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        {
            "StoreError": "convo.knowledge._database",
            "Memory": "convo.knowledge._memories",
            "RetrieveAssistantAgent": "convo.knowledge._retrieve",
            "RetrieveUserProxyAgent": "convo.knowledge._retrieve",
            "Teachability": "convo.knowledge._teach",
            "TeachableAgent": "convo.knowledge._teach",
        },
    )
