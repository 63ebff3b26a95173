"""The work of `convo chat`: read a line, then carry out its command or give it to the team, until the person leaves."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from convo.cli._display import Display
from convo.cli._exec import INTERRUPTED
from convo.cli._run_views import spending_facts
from convo.cli._setup import EXIT_CODES, builder_for, go_on_in, make_home, merged_options
from convo.cli._stored_chats import lasting, new_chat, stored_chat
from convo.cli._terminal import one_line, resume_hint, tell
from convo.coding._attachments import attach, split_attachments, with_attachments
from convo.coding._file_notes import with_file_notes
from convo.coding._gated import mark_state_lost
from convo.io import IOStream
from convo.io._items import Change, Item
from convo.io._view import View
from convo.journal import WaitingError
from convo.journal._durable import WithoutInput
from convo.journal._format import History, Node
from convo.journal._store import FileStore
from convo.models._choice import choose_model
from convo.runtime._drive import run_sync
from convo.runtime._errors import ConvoError, ExecutorError, MisuseError
from convo.runtime._limits import convo_home
from convo.runtime._messages import copy_plain
from convo.runtime._secrets import remember_keys_in_environment
from convo.runtime._wording import CUT_SHORT
from convo.teams import Team
from convo.teams._chat_log import ChatLog, Turn, restore_turns
from convo.teams._models import model_lines, model_names

_COMMAND = re.compile(r"(/[a-z]+)(?:[ \t]+(.*))?")  # so that a message may start with a path
_PIPE_IS_MESSAGES = "Each line of the pipe is being read as a message. To send it as data, use convo run --file -"
_KEYS = """\
Enter sends, and Alt-Enter starts a new line. Tab completes a command or a path.
Up and Ctrl-R find earlier messages. Ctrl-C stops a step. Ctrl-D leaves."""
_ITEMS_RECALLED = 6


def hold_chat(files: Sequence[Path], go_on: str | None, options: dict[str, Any]) -> None:
    """`go_on` is the name of a chat, "" for the latest, or None for a new one."""
    os.environ.pop("CONVO_RUN", None)  # or code that uses convo itself would open that run
    remember_keys_in_environment()
    for name in ("SIGTERM", "SIGHUP"):  # unlike Ctrl-C, these end the chat
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: sys.exit(INTERRUPTED))
    store, log = FileStore(), None
    if go_on and Path(go_on).is_file() and go_on not in store.names():  # as in `--continue sales.csv`
        files, go_on = [Path(go_on), *files], ""
    with ExitStack() as closing:
        if go_on is not None:
            files = [file.expanduser().absolute() for file in files]
            closing.callback((log := stored_chat(store, go_on)).release)
            options = merged_options(log.settings["options"], go_on_in(Path(log.about["folder"]), options))
            os.environ["CONVO_HOME"] = str(store.home)  # which may be a relative path
        make_home()
        _Session(store, log, options, closing).hold(files)


def _own_words(message: str) -> str:
    return split_attachments(message)[0].removeprefix(CUT_SHORT)


class _Command(NamedTuple):
    act: Callable[[str], None]
    argument: str
    meaning: str


class _Session:
    """The journal is the conversation. The team is given it afresh whenever the two may differ."""

    def __init__(self, store: FileStore, log: ChatLog | None, options: dict[str, Any], closing: ExitStack) -> None:
        self._store = store
        self._log = log  # a new chat has none until its first message
        self._options = options
        self._closing = closing
        self._display = Display(_own_words, is_chat=True)
        self._say = self._display.screen.say
        self._builder = builder_for(options, prefers_kernel=True)
        self._is_stale = True  # whether the team's conversation may differ from the journal's
        self._first_context: dict[str, Any] = {}
        self._adopt(run_sync(self._builder.build()))
        # A kernel takes a second to start, which the person can spend typing.
        starter = closing.enter_context(ThreadPoolExecutor(1))
        closing.callback(lambda: self._team.close())
        self._executors = list(dict.fromkeys(self._team._executors()))
        self._starting = [starter.submit(each._check_can_run) for each in self._executors]
        closing.callback(wait, self._starting)  # or a kernel might start after its team has closed
        self._attached: list[str] = []  # for the next message
        self._commands = {
            "/help": _Command(self._help, "", "List the commands and keys"),
            "/file": _Command(self._file, "PATH", "Attach a file to your next message"),
            "/cost": _Command(self._cost, "", "Show tokens and cost"),
            "/model": _Command(self._model, "[VENDOR/NAME]", "Show the model, or change it"),
            "/undo": _Command(self._undo, "", "Take back your last message and its replies"),
            "/export": _Command(self._export, "[FILE]", "Save the chat as .html or .md"),
            "/exit": _Command(lambda _: sys.exit(), "", "Leave; the chat is kept"),
        }
        self._display.commands = self._commands

    def hold(self, files: Sequence[Path]) -> None:
        self._model("")
        for place in dict.fromkeys(executor._describe_isolation() for executor in self._executors):
            self._say(f"Code runs in: {place}")
        for file in files:
            self._attach(file)
        if self._log:
            self._recall(self._log)
        self._closing.callback(self._say_how_to_go_on)
        if self._display.keyboard is None:
            return self._read_pipe()
        meanings = {name: command.meaning for name, command in self._commands.items()}
        self._display.keyboard.set_up_messages(convo_home() / "chat_history", meanings, self._unfold)
        self._say("Type a message, or /help.")
        with suppress(EOFError):
            while True:
                try:
                    self._take_and_survive(self._display.keyboard.message())
                except KeyboardInterrupt:
                    self._say("To leave, press Ctrl-D or type /exit.")
        return None

    def _take_and_survive(self, line: str) -> None:
        """Nothing that goes wrong in a turn is worth the kernel's variables."""
        try:
            self._take(line)
        except Exception as error:
            is_expected = isinstance(error, ConvoError | OSError)
            self._say(one_line(error if is_expected else f"{type(error).__name__}: {error}"), "red", gap=True)

    def _read_pipe(self) -> None:
        """Nobody can be asked, and the first turn that goes wrong ends the command, since later lines count on it."""
        with IOStream.set_default(WithoutInput()):
            for number, line in enumerate(sys.stdin.buffer if sys.stdin else ()):
                if number == 0:
                    tell(_PIPE_IS_MESSAGES)
                try:
                    stop_reason = self._take(line.decode(sys.stdin.encoding, "replace"))
                except WaitingError:
                    stop_reason = "no_human"
                    self._display.say("That call needs a person's approval. Go on with this chat at a terminal.")
                if stop_reason in EXIT_CODES:
                    sys.exit(EXIT_CODES[stop_reason])
        self._cost("")

    def _take(self, line: str) -> str | None:
        """Act on a line, and return the stop reason if it was a message."""
        if found := _COMMAND.fullmatch(line.strip()):
            if found[1] not in self._commands:
                raise MisuseError(f"There is no command {found[1]}. Choose from {', '.join(self._commands)}.")
            self._commands[found[1]].act(found[2] or "")
        elif line.strip():
            return self._send(line.strip())
        return None

    def _send(self, text: str) -> str | None:
        before, failed = self._turns(), True
        try:
            stop_reason = self._run_turn(text, before)
            failed = stop_reason == "budget"
        except KeyboardInterrupt:
            if self._display.keyboard is None:
                raise
            stop_reason, failed = None, False
            self._display.say("Stopped. The chat is kept.")
        finally:
            self._settle(text, len(before), failed=failed)
        if stop_reason == "budget":
            self._say("To go on, leave, and run convo chat --continue with a larger limit.")
        return stop_reason

    def _run_turn(self, text: str, before: list[Turn]) -> str | None:
        team, display = self._team, self._display
        with display.following():
            self._wait_for_executors()
            told = CUT_SHORT + text if before and before[-1].was_cut_short else text
            if self._attached:
                message = with_attachments(told, self._attached, team.work_dir)
            else:
                message = with_file_notes(told, team.work_dir)
            if self._log is None:
                self._log = new_chat(self._store, text, self._options)
                self._closing.callback(self._log.release)
            if self._is_stale:
                restore_turns(team, before, self._first_context)
            self._is_stale = True
            with self._log.recording():
                result = team.run(message)
            self._is_stale = False
        display.conclude(result, output := team._output_fields(result))
        if problem := output.get("output_error"):
            display.say(problem)
        return result.stop_reason

    def _settle(self, text: str, turns_before: int, *, failed: bool) -> None:
        """A message that failed before anything came of it goes back to the prompt, so that Enter tries it again."""
        new, keyboard = self._turns()[turns_before:], self._display.keyboard
        if keyboard and (not new or (failed and len(new[0].messages) == 1)):
            keyboard.draft = text + keyboard.draft
            for turn in new:
                self._take_back(turn)
        else:
            self._attached = []

    def _wait_for_executors(self) -> None:
        """Before a model is paid to write code. It is said once, since the person may only want to talk."""
        while self._starting:
            error = self._starting[0].exception()
            del self._starting[0]
            if error:
                raise ExecutorError(f"Code cannot run. {error}")

    def _adopt(self, team: Team) -> None:
        self._team, self._is_stale = team, True
        self._first_context = copy_plain(team.context_variables.to_dict())
        self._display.model = ", ".join(dict.fromkeys(model_names(choice)[0] for choice in team._models))
        team._sender._stop_rules.ends_on_answer = True

    def _turns(self) -> list[Turn]:
        return self._log.turns() if self._log else []

    def _take_back(self, turn: Turn) -> None:
        assert self._log
        self._log.undo(turn)
        self._is_stale = True

    def _recall(self, log: ChatLog) -> None:
        """Show where a stored chat had got to."""
        turns, totals = log.turns(), self._display.view.totals
        spent = spending_facts(History(log.records).steps)
        totals.tokens, totals.cost = spent["tokens"], spent["cost"]
        if lasting(self._options) != log.settings["options"]:
            log.change(options=lasting(self._options))
        if any(turn.had_effects for turn in turns):
            for executor in self._executors:
                mark_state_lost(executor)
        self._say(f"Going on with {log.name}. Its files are still there, and its variables are not.")
        items = _items_of(turns[-1:])
        del items[1:-_ITEMS_RECALLED]
        self._display.screen.draw(Change(kind, item) for item in items for kind in ("added", "finished"))
        if turns and turns[-1].was_cut_short:
            self._display.say("The last code or tool was cut short. It will not run again by itself.")
        self._display.screen.console.print()

    def _say_how_to_go_on(self) -> None:
        if self._log:
            tell(f"The chat is saved. {resume_hint(self._log.name, self._log.about)}")

    def _attach(self, file: Path) -> None:
        self._attached.append(name := attach(file, self._team.work_dir))
        self._say(f"Attached: {self._team.work_dir / name}")

    def _unfold(self) -> None:
        self._say(self._display.screen.last_reasoning or "There is no reasoning to show.")

    # Each command takes the rest of its line.

    def _help(self, _: str) -> None:
        for name, command in self._commands.items():
            self._say(f"{f'{name} {command.argument}':<22}{command.meaning}", "")
        self._say(_KEYS, gap=True)

    def _file(self, argument: str) -> None:
        if not argument:
            raise MisuseError("Name a file, as in: /file sales.csv")
        for path in _paths_in(argument):
            self._attach(path)

    def _cost(self, _: str) -> None:
        limits = ", ".join(f"{name} {limit:g}" for name, limit in (self._team._budget or {}).items())
        self._say(f"This chat: {self._display.view.totals}" + (f" (limits: {limits})" if limits else ""), "")

    def _model(self, name: str) -> None:
        if name:
            option = "config" if Path(name).expanduser().is_file() else "model"
            builder = self._builder.with_model(choose_model(name) if option == "config" else choose_model(model=name))
            earlier = self._team
            self._adopt(run_sync(builder.build()))
            self._builder, self._options = builder, merged_options(self._options, {option: name})
            run_sync(earlier._close(keep=self._team._executors()))
            if self._log:
                self._log.change(options=lasting(self._options))
        for line in model_lines(self._team._models):
            self._say(line)

    def _undo(self, _: str) -> None:
        if not (turns := self._turns()):
            raise MisuseError("There is nothing to undo.")
        self._take_back(last := turns[-1])
        text, names = split_attachments(str(last.messages[0]["message"].get("content")))
        self._attached[:0] = [name for name in names if (self._team.work_dir / name).is_file()]
        kept = " What its code and tools did is not undone." if last.had_effects else ""
        self._say(f"Took back: {one_line(text.removeprefix(CUT_SHORT))[:60]}\n{kept.strip()}".strip())

    def _export(self, argument: str) -> None:
        from convo.teams._export import write_export

        if self._log is None or not (turns := self._turns()):
            raise MisuseError("There is nothing to export yet.")
        path, *others = _paths_in(argument) if argument else [Path(f"{self._log.name}.html")]
        if others:
            raise MisuseError("Name one file. Put a name that has spaces in quotes.")
        if argument and path.exists():
            raise MisuseError(f"{path} is there already. Choose another name.")
        write_export(path, _items_of(turns), title=self._log.name, subtitle=str(self._display.view.totals))
        self._say(f"Wrote {path}")


def _items_of(turns: list[Turn]) -> list[Item]:
    view = View(own_words=_own_words)
    for turn in turns:
        for entry in turn.entries:
            if isinstance(entry, Node):
                view.add_run(entry.start["agent"], entry.end["result"])
            else:
                view.add_message(entry["message"], entry["from"])
        view.finish()
    return view.items


def _paths_in(argument: str) -> list[Path]:
    """One path as it is typed, or several as a shell would read them. A file dropped on a terminal comes quoted."""
    if os.path.exists(whole := os.path.expanduser(argument)):  # noqa: PTH110, PTH111 - Path raises on odd names
        return [Path(whole)]
    try:
        words = shlex.split(argument, posix=os.name == "posix")
    except ValueError:  # an apostrophe
        words = [argument]
    return [Path(os.path.expanduser(word)) for word in words]  # noqa: PTH111
