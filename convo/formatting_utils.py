"""AutoGen's import path for these names."""

from termcolor import colored

__all__ = ["colored"]
