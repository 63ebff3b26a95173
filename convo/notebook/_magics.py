"""`%%convo`, `%convo` and `%%convo_show`: their options, and what each does."""

import argparse
import atexit
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from convo.coding._run_context import view_draws_charts
from convo.io import IOStream
from convo.io._html import Renderer
from convo.io._items import Totals
from convo.io._markdown import visible
from convo.io._view import View
from convo.notebook._cell import Cell
from convo.notebook._conversation import Conversation
from convo.notebook._stream import CellStream
from convo.runtime._budget import budget
from convo.runtime._errors import ConvoError, MisuseError
from convo.runtime._events import watching
from convo.teams._export import write_export

_SETTINGS = ("team", "model", "config", "work_dir", "executor")
_LIMITS = {"usd": float, "tokens": int, "calls": int, "seconds": float}


class CellError(Exception):
    """Fails the cell, so that Run All stops, with one line in place of a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [visible(str(self))]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CellError(f"{message[:1].upper()}{message[1:]}. `%convo --help` lists the options.")


def _parser() -> _Parser:
    about = "Talk to agents that write and run code. Put the message on the lines below. Later cells go on from there."
    parser = _Parser("%%convo", description=about, add_help=False, allow_abbrev=False)
    add = parser.add_argument_group("for this cell").add_argument
    add("variables", nargs="*", metavar="VARIABLE", help="copy this variable to the agents' kernel")
    add("--file", "-f", action="append", default=[], type=Path, metavar="PATH", help="copy this file to the code")
    add("--yes", "-y", action="store_true", help="run code without asking; with %%convo, in all later cells")
    for name, kind in _LIMITS.items():
        add(f"--max-{name}", type=kind, metavar="N", help=f"the most {name.replace('usd', 'dollars')} to spend")
    add = parser.add_argument_group("at the start of a conversation").add_argument
    add("--team", help="a team file, or the name of an example team")
    add("--model", metavar="VENDOR/NAME", help="the model for every agent")
    add("--config", metavar="FILE", help="a config list")
    add("--work-dir", metavar="DIR", help="where code runs")
    add("--executor", choices=["local", "sandbox", "docker", "jupyter"], help="what runs the code")
    add = parser.add_argument_group("at any time").add_argument
    add("--reset", action="store_true", help="forget the conversation, its settings and its kernel; files stay")
    add("--ask", action="store_true", help="ask again before code runs")
    add("--export", type=Path, metavar="FILE", help="write the conversation as .html or .md")
    add("--help", "-h", action="store_true", help="show this")
    return parser


def register(shell: Any) -> None:
    magics = _Magics(shell)

    def convo(line: str, cell: str | None = None) -> None:
        try:
            magics.convo(line, cell)
        except ConvoError as error:
            raise CellError(str(error)) from None

    convo.__doc__ = _parser().format_help()
    shell.register_magic_function(convo, "line_cell")
    shell.register_magic_function(magics.convo_show, "cell")
    atexit.register(magics.reset)


class _Magics:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._conversation: Conversation | None = None
        self._asks = True

    def convo(self, line: str, text: str | None) -> None:
        options = _parsed(line)
        if options.help:
            print(_parser().format_help())
            return
        # Checked first, so that a mistake does not cost the conversation.
        limits = {name: value for name in _LIMITS if (value := getattr(options, f"max_{name}")) is not None}
        if not (text or "").strip() and (text is not None or options.variables or options.file or limits):
            raise MisuseError("There is no message. Begin the cell with %%convo, and write it on the lines below.")
        values = {name: self._value_of(name) for name in options.variables}
        if text is None and options.export:
            self._export(options.export)
        self._apply_settings(options)
        self._asks = options.ask or (self._asks and not (options.yes and text is None))
        if text is None:
            self._say(self._status())
            return
        with budget(**limits) if limits else nullcontext():
            self._take_turn(text.strip(), values, options.file, asks=self._asks and not options.yes)
        if options.export:
            self._export(options.export)

    def convo_show(self, line: str, code: str) -> None:
        """Run this cell's Python, and draw its chats live, speaker by speaker, in place of the printed transcript."""
        if line.strip():
            raise CellError("%%convo_show takes no options. Put the Python on the lines below it.")
        view = View()
        cell = Cell(self._shell, view, Renderer(), shows_opening=True)
        try:
            with _drawing(cell, CellStream(cell)):
                self._shell.ex(self._shell.transform_cell(code))
        finally:
            cell.say(str(view.totals))

    def reset(self) -> None:
        if self._conversation:
            self._conversation.team.close()
        self._conversation, self._asks = None, True

    def _apply_settings(self, options: argparse.Namespace) -> None:
        given = {name: value for name in _SETTINGS if (value := getattr(options, name)) is not None}
        earlier = None if options.reset else self._conversation
        if earlier and given.items() <= earlier.settings.items():
            return
        if earlier and earlier.view.items:
            changed = next(name for name in given if given[name] != earlier.settings.get(name)).replace("_", "-")
            raise MisuseError(f"--{changed} cannot change in the middle of a conversation. Add --reset to start anew.")
        fresh = Conversation({**(earlier.settings if earlier else {}), **given}) if given else None
        asks = self._asks or options.reset
        self.reset()
        self._conversation, self._asks = fresh, asks

    def _take_turn(self, text: str, values: dict[str, object], files: list[Path], *, asks: bool) -> None:
        conversation = self._conversation = self._conversation or Conversation({})
        view = conversation.view
        cell = Cell(self._shell, view, conversation.renderer, shows_opening=False)
        if not view.items:
            for executor in conversation.team._executors():
                executor._check_can_run()  # before a model is paid to write the code
            cell.say(conversation.description())
        message, names = conversation.message(text, values, files)
        if copied := [*values, *names]:
            cell.add_notice(f"Given to the code: {', '.join(copied)}")

        def stop_asking() -> None:
            self._asks = False
            conversation.stop_asking()

        before = replace(view.totals)
        try:
            with conversation.turn(), _drawing(cell, CellStream(cell, conversation.own_answer, stop_asking)):
                if not asks:
                    conversation.stop_asking()
                conversation.team.run(message, silent=True)
        except KeyboardInterrupt:
            raise CellError("Stopped. The conversation is kept, and the next %%convo cell goes on with it.") from None
        finally:
            spent = Totals(view.totals.tokens - before.tokens, view.totals.cost - before.cost)
            cell.say(f"{spent} (in all: {view.totals})" if before.tokens else str(spent))

    def _value_of(self, name: str) -> object:
        if name not in self._shell.user_ns:
            advice = f"For a file, write --file {name}." if Path(name).suffix else "The message goes on the next line."
            raise MisuseError(f"There is no variable {name}. Run the cell that defines it. {advice}")
        return self._shell.user_ns[name]

    def _export(self, path: Path) -> None:
        if not (self._conversation and (view := self._conversation.view).items):
            raise MisuseError("There is no conversation to export. Start one with %%convo.")
        write_export(path, view.items, title=path.stem, subtitle=str(view.totals))
        self._say(f"Wrote {path}")

    def _status(self) -> str:
        asking = "" if self._asks else "\nCode runs without asking. `%convo --ask` changes that."
        if self._conversation is None:
            return f"The next %%convo cell starts a new conversation.{asking}"
        return f"{self._conversation.description()}\n{self._conversation.view.totals}{asking}"

    def _say(self, text: str) -> None:
        Cell(self._shell, View(), Renderer(), shows_opening=False).say(text)


def _parsed(line: str) -> argparse.Namespace:
    parser = _parser()
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError:
        parser.error("a quotation mark on the first line is not closed. The message goes on the next line")
    return parser.parse_intermixed_args(words)


@contextmanager
def _drawing(cell: Cell, stream: CellStream) -> Iterator[None]:
    token = view_draws_charts.set(True)
    try:
        with watching(cell.on_event), IOStream.set_default(stream):
            yield
    finally:
        view_draws_charts.reset(token)
        cell.finish()
