"""The real `convo` command in a real pseudo-terminal, whose screen pyte reads."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import time

import pyte

UP, LEFT, TAB, ENTER, CTRL_C, CTRL_D, CTRL_O, CTRL_U = "\x1b[A", "\x1b[D", "\t", "\r", "\x03", "\x04", "\x0f", "\x15"

_PATIENCE_SECONDS = 60
# The child takes the terminal for its own, so that Ctrl-C reaches it as a signal.
_TAKE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execv(sys.argv[1], sys.argv[1:])"
)


def pasted(text):
    return "\x1b[200~" + text.replace("\n", "\r") + "\x1b[201~"


class Terminal:
    """`raw` is all that the command has written."""

    def __init__(self, *arguments, columns=100, rows=50, **environment):
        self._master, self._slave = pty.openpty()
        fcntl.ioctl(self._slave, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self._modes = termios.tcgetattr(self._slave)
        self.raw = b""
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self.screen.write_process_input = self.type
        self._stream = pyte.ByteStream(self.screen)
        inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [sys.executable, "-Sc", _TAKE_TERMINAL, sys.executable, "-m", "convo", *map(str, arguments)],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
            env=inherited | {"TERM": "xterm-256color", "PYTHONUTF8": "1"} | environment,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        os.close(self._master)
        os.close(self._slave)

    @property
    def text(self):
        """What has scrolled off the screen, and what is on it."""
        above = ("".join(row[x].data for x in range(self.screen.columns)) for row in self.screen.history.top)
        return "\n".join(line.rstrip() for line in (*above, *self.screen.display))

    @property
    def line(self):
        """The line that the cursor is on."""
        row = self.screen.buffer[self.screen.cursor.y]
        return "".join(row[x].data for x in range(self.screen.columns)).rstrip()

    @property
    def is_sane(self):
        pastes_plainly = self.raw.rfind(b"\x1b[?2004l") >= self.raw.rfind(b"\x1b[?2004h")
        return termios.tcgetattr(self._slave) == self._modes and not self.screen.cursor.hidden and pastes_plainly

    def type(self, keys):
        os.write(self._master, keys.encode())

    def send(self, text):
        """Type a line, once the prompt is there and empty."""
        self.wait_for_line(">")
        self.type(text)
        self.wait_until(lambda: self.line != ">")
        self.enter()

    def answer(self, text=""):
        self.wait_until(lambda: self.line.endswith("›"))
        self.type(text)
        self.enter()

    def enter(self):
        """Press Enter, and wait until the cursor has left the line."""
        position = self._position()
        self.type(ENTER)
        self.wait_until(lambda: self._position() > position)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.text)

    def wait_for_line(self, line):
        self.wait_until(lambda: self.line == line)

    def wait_until(self, is_so):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not is_so():
            has_ended = self.process.poll() is not None
            if not self._read(0.05):
                assert is_so() or (not has_ended and time.monotonic() < deadline), self.text.rstrip()

    def leave(self):
        self.wait_for_line(">")
        self.type(CTRL_D)
        return self.exit_code()

    def exit_code(self):
        self.wait_until(lambda: self.process.poll() is not None)
        self._read(0)
        return self.process.returncode

    def kill(self):
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _position(self):
        return len(self.screen.history.top) + self.screen.cursor.y

    def _read(self, seconds):
        before = len(self.raw)
        while select.select([self._master], [], [], seconds)[0]:
            self.raw += (data := os.read(self._master, 65536))
            self._stream.feed(data)
            seconds = 0
        return len(self.raw) > before
