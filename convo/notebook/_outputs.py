"""A cell's outputs that can be drawn again. They are ordinary display data, so a saved notebook keeps them."""

import contextvars
import threading
import uuid
from collections.abc import Callable
from typing import Any

from convo.io._html import fragment

_SECONDS_BETWEEN_DRAWINGS = 0.1  # Jupyter drops the messages of a kernel that sends too many


class Output:
    """It takes its place in the cell when it is first drawn. Hold `lock` to use it: a timer takes that too."""

    def __init__(self, shell: Any, lock: threading.RLock) -> None:
        self._shell = shell
        self._lock = lock
        self._id = uuid.uuid4().hex
        self._has_place = False
        self._due: Callable[[], str] | None = None
        self._is_resting = False

    def draw(self, html: str, text: str = "") -> None:
        self.publish({"text/html": fragment(html) if html else "", "text/plain": text})

    def publish(self, forms: dict[str, str]) -> None:
        self._due = None
        self._shell.display_pub.publish(forms, transient={"display_id": self._id}, update=self._has_place)
        self._has_place = True

    def draw_soon(self, make_html: Callable[[], str]) -> None:
        """For work in progress, which a shell that cannot draw an output again does not show."""
        if not hasattr(self._shell, "kernel"):
            return
        self._due = make_html
        if not self._is_resting:
            self._draw_what_is_due()

    def _draw_what_is_due(self) -> None:
        with self._lock:
            self._is_resting = self._due is not None
            if self._due is not None:
                self.draw(self._due())
                # The context tells the kernel which cell this is.
                timer = threading.Timer(
                    _SECONDS_BETWEEN_DRAWINGS, contextvars.copy_context().run, [self._draw_what_is_due]
                )
                timer.daemon = True
                timer.start()
