"""Durable runs: the program is run again from the top, and what it did before is answered from a journal."""

from convo.journal._durable import durable
from convo.journal._errors import DriftError, InDoubtError, RunBusyError, WaitingError
from convo.journal._pending import PendingQuestion, answer, pending_questions
from convo.journal._step import step
from convo.runtime._errors import JournalError

__all__ = [
    "DriftError",
    "InDoubtError",
    "JournalError",
    "PendingQuestion",
    "RunBusyError",
    "WaitingError",
    "answer",
    "durable",
    "pending_questions",
    "step",
]
