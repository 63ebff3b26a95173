"""Models for agents. Making one needs no server and loads no weights."""

from typing import TYPE_CHECKING

from convo.layers._lagent_names import other_names
from convo.layers.llms._async import AsyncBaseAPILLM, AsyncBaseLLM, AsyncGPTAPI, AsyncVllmModel
from convo.layers.llms._base import INTERNLM2_META, BaseAPIModel, BaseModel
from convo.layers.llms._hosted import GPTAPI, VllmModel
from convo.layers.llms._transformers import HFTransformer

# Lagent's later names for the base classes.
BaseLLM = BaseModel
BaseAPILLM = BaseAPIModel

__all__ = [
    "GPTAPI",
    "INTERNLM2_META",
    "AsyncBaseAPILLM",
    "AsyncBaseLLM",
    "AsyncGPTAPI",
    "AsyncVllmModel",
    "BaseAPILLM",
    "BaseAPIModel",
    "BaseLLM",
    "BaseModel",
    "HFTransformer",
    "VllmModel",
]

if not TYPE_CHECKING:
    __getattr__ = other_names(__name__)
