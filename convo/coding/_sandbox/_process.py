"""One run in the sandbox, as an executor sees it, whichever the back end."""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from convo.coding._hidden import hidden_paths
from convo.coding._memory_limit import out_of_memory
from convo.coding._output import CodeOutput
from convo.coding._process import OutputReader, result_within
from convo.coding._sandbox._layout import Layout
from convo.runtime._drive import start_thread
from convo.runtime._errors import ExecutorError

if TYPE_CHECKING:
    import psutil

_KILLED = 128 + 9
_START_SECONDS = 30.0
_STOP_SECONDS = 3.0


class SandboxProcess(ABC):
    """A command and all that it starts. Each back end is a subclass."""

    name: ClassVar[str]

    def __init__(self, layout: Layout, *, network: bool, memory_limit: int, output: CodeOutput) -> None:
        self._layout = layout
        self._network = network
        self._memory_limit = memory_limit
        self._output = output
        self._reader = OutputReader(output)
        self._pid: Future[int | None] = Future()  # of its first process; None if the sandbox did not start
        self._ended: Future[None] | None = None
        self._must_stop = False
        self._ran_out_of_memory = False
        self.exit_code: Future[int] = Future()

    @classmethod
    @abstractmethod
    def layout_problem(cls, layout: Layout, *, network: bool) -> str | None:
        """Why this back end cannot show code exactly that much, and what to do about it; or None."""

    @classmethod
    def paths_to_hide(cls, work_dir: Path) -> list[Path]:
        return hidden_paths(work_dir)

    def block_ended(self, output: CodeOutput) -> None:  # noqa: B027 - only Landlock has anything to do
        """Called after each block or cell."""

    @abstractmethod
    def shows_something_private(self) -> bool:
        """Whether the running code can see a private file, such as one that appeared after it started."""

    @abstractmethod
    def _run(self, command: list[str], cwd: Path, env: Mapping[str, str]) -> None:
        """Set `_pid` and then `exit_code`. Return when all of the code has ended, and end it on `_must_stop`."""

    def start(self, command: list[str], cwd: Path, env: Mapping[str, str]) -> None:
        self._ended = start_thread(partial(self._live, command, cwd, env))
        if result_within(_START_SECONDS, self._pid) is None:
            self._ended.result()
            self._reader.finish()
            raise ExecutorError(f"The sandbox did not start: {self._output.text().strip()}")

    def outcome(self, timeout: float) -> int:
        """Return the exit code, or end the sandbox and raise. After a normal exit, background children live on."""
        try:
            return result_within(timeout, self.exit_code)
        except BaseException:
            self.kill()
            raise
        finally:
            self.finish_output()
            self.block_ended(self._output)

    def when_ended(self, callback: Callable[["SandboxProcess"], object]) -> None:
        """Have `callback` called once all of the code has ended. The process must have been started."""
        assert self._ended
        self._ended.add_done_callback(lambda _: callback(self))

    def finish_output(self) -> None:
        self._reader.finish()
        if self._ran_out_of_memory:
            self._output.write_on_new_line(out_of_memory(self._memory_limit))

    def kill(self) -> None:
        self._must_stop = True
        if self._ended:
            wait([self._ended], _STOP_SECONDS)

    def interrupt(self) -> None:
        if pid := self._running_pid():
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGINT)

    def members(self) -> list["psutil.Process"]:
        import psutil

        with suppress(psutil.Error):
            if pid := self._running_pid():
                return self._adopter(psutil.Process(pid)).children(recursive=True)
        return []

    def _adopter(self, first: "psutil.Process") -> "psutil.Process":
        """The process that becomes the parent of the code's orphans."""
        return first

    def _running_pid(self) -> int | None:
        return self._pid.result() if self._pid.done() and not self.exit_code.done() else None

    def _live(self, command: list[str], cwd: Path, env: Mapping[str, str]) -> None:
        try:
            self._run(command, cwd, env)
        finally:
            if not self._pid.done():
                self._pid.set_result(None)
            if not self.exit_code.done():
                self.exit_code.set_result(_KILLED)
