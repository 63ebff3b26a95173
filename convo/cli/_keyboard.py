"""Reads what a person types: with line editing where the terminal allows it, and line by line where it does not."""

import os
import select
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import is_dumb_terminal

from convo.io._markdown import visible
from convo.runtime._secrets import keep_private, redact

_STYLE = Style.from_dict(
    {"marker": "bold ansigreen", "question": "bold ansiyellow", "choices": "dim", "bottom-toolbar": "noreverse dim"}
)
_PASTE_SECONDS = 0.02  # lines that come closer together than this were not typed one by one


def keyboard_for(status: Callable[[], str]) -> "LineKeyboard":
    """`status` gives the line to keep in view."""
    return (EditingKeyboard if sys.stdout.isatty() and not is_dumb_terminal() else LineKeyboard)(status)


class LineKeyboard:
    """For a dumb terminal, or one whose output goes elsewhere. Reading raises `EOFError` and `KeyboardInterrupt`."""

    def __init__(self, status: Callable[[], str]) -> None:
        self.draft = ""  # what the next message starts as
        self._status = status

    def set_up_messages(self, history: Path, commands: Mapping[str, str], unfold: Callable[[], None]) -> None:
        """Give `message` a file for its history, commands to complete, and something for Ctrl-O to do."""

    def message(self) -> str:
        draft, self.draft = self.draft, ""
        kept = f"Press Enter to send this, or type something else: {draft}\n" if draft.strip() else ""
        return self._read(f"\n{self._status()}\n{kept}> ") or draft

    def answer(self, question: str, choices: str) -> str:
        """Only what is typed after the question shows can answer it. Anything earlier goes to the `draft`."""
        self.draft += self._waiting_lines(0)
        return self._read(f"{question} {choices} ")

    @contextmanager
    def unechoed(self) -> Iterator[None]:
        """Keep what is typed during a reply from being drawn over it."""
        yield

    def _read(self, prompt: str) -> str:
        print(visible(prompt), end="", file=sys.stderr, flush=True)
        if not (line := self._line()):
            print(file=sys.stderr)  # Ctrl-D leaves the cursor after the prompt
            raise EOFError
        return (line + self._waiting_lines(_PASTE_SECONDS)).rstrip("\r\n")

    def _waiting_lines(self, seconds: float) -> str:
        lines = []
        while os.name == "posix" and select.select([sys.stdin], [], [], seconds)[0] and (line := self._line()):
            lines.append(line)
        return "".join(lines)

    def _line(self) -> str:
        """Not through `sys.stdin`, whose buffer would hide waiting lines from `select`."""
        return os.read(sys.stdin.fileno(), 65536).decode(sys.stdin.encoding, "replace")


class EditingKeyboard(LineKeyboard):
    def __init__(self, status: Callable[[], str]) -> None:
        super().__init__(status)
        self._messages, self._answers = self._session(), self._session()

    def set_up_messages(self, history: Path, commands: Mapping[str, str], unfold: Callable[[], None]) -> None:
        session = self._messages = self._session(_History(history))
        session.completer, session.key_bindings = _Completer(commands), (keys := _enter_keys())
        keys.add("c-o")(lambda _: run_in_terminal(unfold))
        has_text = Condition(lambda: bool(session.default_buffer.text))
        keys.add("c-c", filter=has_text)(lambda event: event.current_buffer.reset(append_to_history=True))

    def message(self) -> str:
        draft, self.draft = self.draft, ""
        print(flush=True)
        return self._messages.prompt([("class:marker", "> ")], default=draft.strip())

    def answer(self, question: str, choices: str) -> str:
        source = self._answers.input
        with source.raw_mode():
            early = get_typeahead(source)
            while keys := source.read_keys():
                early += keys
        typed = "".join(each.data for each in early if each.key == Keys.BracketedPaste or len(each.data) == 1)
        self.draft += "".join(each for each in typed.replace("\r", "\n") if each.isprintable() or each.isspace())
        return self._answers.prompt([("class:question", visible(question)), ("class:choices", f" {choices} ")])

    @contextmanager
    def unechoed(self) -> Iterator[None]:
        if sys.platform == "win32":  # where nothing is echoed until it is read
            yield
            return
        import termios

        before = termios.tcgetattr(sys.stdin)
        termios.tcsetattr(sys.stdin, termios.TCSANOW, [*before[:3], before[3] & ~termios.ECHO, *before[4:]])
        try:
            yield
        finally:
            with suppress(termios.error):  # the terminal has gone
                termios.tcsetattr(sys.stdin, termios.TCSANOW, before)

    def _session(self, history: FileHistory | None = None) -> PromptSession[str]:
        return PromptSession(
            history=history,
            key_bindings=_enter_keys(),
            style=_STYLE,
            bottom_toolbar=lambda: visible(self._status()),
            prompt_continuation="  ",
            complete_while_typing=False,
            reserve_space_for_menu=4,
            enable_suspend=True,
        )


def _enter_keys() -> KeyBindings:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    keys.add("enter")(_send_unless_pasted)
    return keys


def _send_unless_pasted(event: KeyPressEvent) -> None:
    """A paste is not marked as one by every terminal, nor during a reply. Then more text waits behind each Enter."""
    buffer, following = event.current_buffer, next(iter(event.key_processor.input_queue), None)
    is_text = following is not None and (following.data.isprintable() or following.data.isspace())
    if is_text and not buffer.text.startswith("/"):
        buffer.insert_text("\n")
    else:
        buffer.validate_and_handle()


class _History(FileHistory):
    """Only its owner can read it, it holds no key, and a file that cannot be written costs only the history."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path
        keep_private(path)

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            self._path.touch(0o600)
            super().store_string(redact(string))


class _Completer(Completer):
    """Commands at the start of a line, and paths anywhere. After a command, a path may have spaces."""

    def __init__(self, commands: Mapping[str, str]) -> None:
        self._commands = commands
        self._paths = PathCompleter(expanduser=True)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor
        names = [name for name in self._commands if typed and name.startswith(typed)]
        yield from (Completion(name, -len(typed), display_meta=self._commands[name]) for name in names)
        first, _, rest = typed.partition(" ")
        path = rest.lstrip() if first in self._commands else document.get_word_before_cursor(WORD=True)
        for found in () if names else self._paths.get_completions(Document(path), complete_event):
            slash = "/" if found.display_text.endswith("/") else ""
            yield Completion(found.text + slash, found.start_position, found.display)
