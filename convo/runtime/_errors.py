"""The errors that convo raises on purpose. Each says what to change, and is also the built-in a caller would expect."""

from collections.abc import Sequence
from typing import Any


class ConvoError(Exception):
    """The base of every deliberate error. The command line shows these as one line, with no traceback."""


class ConfigError(ConvoError, ValueError):
    """A config list, an `llm_config`, a `code_execution_config` or a team file is wrong."""


class LimitError(ConvoError, ValueError):
    """An input is past one of `convo.limits`."""


class MissingExtraError(ConvoError, ImportError):
    """A feature needs an optional dependency. The message has the install command."""


class ModelError(ConvoError):
    """No model gave a usable reply."""


class ExecutorError(ConvoError, RuntimeError):
    """An executor cannot run code at all. Code that runs and fails is a result, not an error."""


class MisuseError(ConvoError, ValueError, AssertionError):
    """A call that cannot work as written. AutoGen asserts in these places, and programs may catch that."""


class MissingFileError(ConvoError, FileNotFoundError):
    """A config list or team file is not where it was said to be."""


class Halt(ConvoError):
    """Stops the run as a whole, so it passes through a tool that would report any other error to the model."""


class Cancelled(Halt):
    """Whoever started this chat has given up on it."""


class BudgetExceeded(Halt):
    """A budget allows no more. A chat turns this into its `stop_reason`; a call outside any chat raises it."""

    budget: object = None


class StopRun(Halt):
    """Raise it in a hook or a tool to end the chat, and every chat around it, with `stop_reason == "stopped"`.

    Its text becomes the summary. Outside any chat, it reaches the caller.
    """

    # What the calls of the last message came to, and then the reply that says so, on their way into the history.
    _outcomes: Sequence[Any] = ()
    _last_word: tuple[Any, dict[str, Any]] | None = None


class HandoffError(Halt, ValueError):
    """A handoff cannot be followed, as when it leads out of the group or round in a circle."""


class RefuseCall(ConvoError):
    """Raise it in a tool hook to keep a call from running, or its result from the model, who is told its text."""


class JournalError(Halt):
    """A durable run cannot go on, or its journal cannot be read."""
