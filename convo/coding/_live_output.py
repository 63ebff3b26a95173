"""Passes on what code prints while it runs, at a rate that any listener can keep up with."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from convo.runtime._drive import start_thread
from convo.runtime._limits import KB, limits

_GATHER_SECONDS = 0.05
_GATHER_SECONDS_IN_A_FLOOD = 1.0
_PIECE_IN_A_FLOOD = 2 * KB


class LiveOutput:
    """Gathers text into pieces, and sends them from a thread of its own, so that a slow listener holds up no code.

    The first `limits.output_bytes` characters all arrive. After those, one piece a second has the latest text, and
    says how much was left out before it. The end of the output, where a traceback is, always arrives.
    """

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._sending: Future[None] | None = None
        self._allowance = limits.output_bytes
        self._start = self._latest = ""  # not yet sent: within the allowance, and beyond it
        self._left_out = 0
        self._is_mid_line = False

    def write(self, text: str, *, on_new_line: bool = False) -> None:
        with self._lock:
            if not text or self._closed.is_set():
                return
            if on_new_line and self._is_mid_line:
                text = f"\n{text}"
            self._is_mid_line = not text.endswith("\n")
            allowed, beyond = text[: self._allowance], self._latest + text[self._allowance :]
            self._allowance -= len(allowed)
            self._start += allowed
            self._latest = beyond[-_PIECE_IN_A_FLOOD:]
            self._left_out += len(beyond) - len(self._latest)
            self._sending = self._sending or start_thread(self._keep_sending)

    def close(self) -> None:
        """Send what is left. Nothing is sent after this returns."""
        with self._lock:
            self._closed.set()
        if self._sending:
            self._sending.result()

    def _keep_sending(self) -> None:
        while not self._closed.wait(_GATHER_SECONDS if self._allowance else _GATHER_SECONDS_IN_A_FLOOD):
            self._send_piece()
        self._send_piece()

    def _send_piece(self) -> None:
        with self._lock:
            gap = f"\n[... {self._left_out:,} characters left out ...]\n" if self._left_out else ""
            piece = self._start + gap + self._latest
            self._start, self._latest, self._left_out = "", "", 0
        if piece:
            self._send(piece)
