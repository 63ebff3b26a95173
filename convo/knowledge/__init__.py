"""Agents that answer from documents, and agents that remember what they are taught."""

from typing import TYPE_CHECKING

from convo.runtime._imports import lazy_exports

if TYPE_CHECKING:
    from convo.knowledge._database import StoreError
    from convo.knowledge._memories import Memory
    from convo.knowledge._retrieve_assistant import RetrieveAssistantAgent
    from convo.knowledge._retrieve_proxy import RetrieveUserProxyAgent
    from convo.knowledge._teachability import Teachability
    from convo.knowledge._teachable import TeachableAgent

__all__ = ["Memory", "RetrieveAssistantAgent", "RetrieveUserProxyAgent", "StoreError", "Teachability", "TeachableAgent"]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        {
            "StoreError": "convo.knowledge._database",
            "Memory": "convo.knowledge._memories",
            "RetrieveAssistantAgent": "convo.knowledge._retrieve_assistant",
            "RetrieveUserProxyAgent": "convo.knowledge._retrieve_proxy",
            "Teachability": "convo.knowledge._teachability",
            "TeachableAgent": "convo.knowledge._teachable",
        },
    )
