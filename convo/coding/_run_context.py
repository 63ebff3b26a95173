"""What passes between a chat and a built-in executor during one run, which `CodeExecutor` has no arguments for."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from convo.coding._live_output import LiveOutput


@dataclass
class RunContext:
    removes_scripts: bool = False  # whether a block with no filename leaves no file
    finds_charts: bool = False
    live: LiveOutput | None = None  # takes the output as it is written
    displayed: list[Path] = field(default_factory=list)  # the files that hold what a kernel displayed
    drawn_folder: Path | None = None  # a view draws the charts in it, so the executor does not


run_context: ContextVar[RunContext | None] = ContextVar("convo_code_run", default=None)
# On while a view draws the charts of a chat in a notebook, where a kernel's executor would otherwise show them itself.
view_draws_charts: ContextVar[bool] = ContextVar("convo_view_draws_charts", default=False)


def current_run() -> RunContext:
    """That of the chat, or a blank one if a program has called the executor itself."""
    return run_context.get() or RunContext()
