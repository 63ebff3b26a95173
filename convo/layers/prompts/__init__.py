"""How models are asked to write, and how what they write is read."""

from typing import TYPE_CHECKING

from convo.layers._lagent_names import other_names
from convo.layers.prompts._template import PromptTemplate
from convo.layers.prompts.parsers import (
    InterpreterParser,
    JSONParser,
    MixedToolParser,
    PluginParser,
    StrParser,
    ToolParser,
    ToolStatusCode,
)

__all__ = [
    "InterpreterParser",
    "JSONParser",
    "MixedToolParser",
    "PluginParser",
    "PromptTemplate",
    "StrParser",
    "ToolParser",
    "ToolStatusCode",
]

if not TYPE_CHECKING:
    __getattr__ = other_names(__name__)
