"""The `convo` command."""

from convo.cli._main import main

__all__ = ["main"]
