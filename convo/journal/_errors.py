"""Why a durable run stops short. Each message says how to go on."""

from convo.runtime._errors import JournalError


class RunBusyError(JournalError):
    """Another process is running this run."""


class DriftError(JournalError):
    """The program asks for something other than what the journal recorded at this point."""


class _AtStep(JournalError):
    def __init__(self, message: str, run: str = "", step: int = 0) -> None:
        super().__init__(message)
        self.run = run
        self.step = step


class InDoubtError(_AtStep):
    """Code, a tool or a step began and never finished, so it may or may not have taken effect."""


class WaitingError(_AtStep):
    """The run needs a person's answer, and there is nobody to ask just now."""
