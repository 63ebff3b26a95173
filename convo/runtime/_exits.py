"""How the program ended, for the run that CONVO_RUN names. Python does not tell an exit handler."""

import sys
import threading
from functools import cache
from typing import Any

_last_exit: list[SystemExit] = []


@cache
def watch_exits() -> None:
    original = sys.exit

    def exit_and_note(*code: Any) -> Any:
        try:
            original(*code)
        except SystemExit as error:
            if threading.current_thread() is threading.main_thread():
                _last_exit[:] = [error]
            raise

    sys.exit = exit_and_note


def final_error() -> BaseException | None:
    """An uncaught exception, or else what the last `sys.exit` raised."""
    return getattr(sys, "last_value", None) or next(iter(_last_exit), None)
