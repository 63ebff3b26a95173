"""How models are asked to write, and how what they write is read."""

from convo.layers.prompts.parsers import StrParser

__all__ = ["StrParser"]
