"""Draws a view's changes in a terminal.

What is finished is printed once, and scrolls away like any output. Only the end of a reply or of a program's output,
and a status line, are drawn again and again. That part has a bounded size, so drawing takes time linear in the text.
"""

import io
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.segment import Segment
from rich.spinner import Spinner
from rich.text import Text

from convo.cli._rich_text import THEME, Barred, MarkdownBlock, coloured_code
from convo.io._blocks import Block, BlockSplitter
from convo.io._items import Change, CodeRun, Handoff, Item, NewFile, Notice, Question, Reply, ToolCall, Totals, UserTurn
from convo.io._markdown import visible

_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*[mK]")
_LONGEST_LINE = 2000
_LINES_OF_A_RESULT = 8


def new_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    return Console(theme=THEME, markup=False, emoji=False, highlight=False)


class Screen:
    """`totals` are shown as they stand. Call the methods from one thread at a time."""

    def __init__(self, console: Console, totals: Totals) -> None:
        self.console = console
        self.last_reasoning = ""
        self._totals = totals
        self._live: Live | None = None
        self._spinner = Spinner("dots" if console.encoding.startswith("utf") else "line", style="dim")
        self._activity = "Working"
        self._tail: RenderableType | None = None
        self._splitters: dict[Item, BlockSplitter] = {}  # for the replies whose text has begun
        self._reasoning: dict[Item, list[str]] = {}
        self._open_lines: dict[Item, str] = {}  # for the runs that have printed
        self._speaker: str | None = None
        self._is_under_a_name = False

    def start(self) -> None:
        """Show the status line, until `stop`."""
        if self._live is None and self.console.is_terminal and not self.console.is_dumb_terminal:
            self._live = Live(self, console=self.console, transient=True, refresh_per_second=12)
            self._live.start()

    def stop(self) -> None:
        live, self._live, self._activity = self._live, None, "Working"
        if live is not None:
            live.stop()

    def say(self, text: str, style: str = "dim", *, gap: bool = False) -> None:
        self._print(Text(visible(text), style), gap=gap)

    def forget_speaker(self) -> None:
        """Name whoever speaks next, even if they spoke last."""
        self._speaker = None

    def draw(self, changes: Iterable[Change]) -> None:
        for change in changes:
            match change.item:
                case Reply():
                    self._draw_reply(change, change.item)
                case CodeRun():
                    self._draw_run(change, change.item)
                case ToolCall():
                    self._draw_call(change, change.item)
                case item if change.kind == "added":
                    self._draw_whole(item)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """The part that is drawn again and again, on a thread of `Live`'s."""
        if (tail := self._tail) is not None:
            for line in console.render_lines(tail, options.update(height=None), pad=False)[
                -max(console.height - 3, 1) :
            ]:
                yield from (*line, Segment.line())
        self._spinner.update(text=Text(f"{self._activity} · {self._totals} · Ctrl-C stops", "dim"))
        yield from (Text(), self._spinner)

    def _draw_whole(self, item: Item) -> None:
        match item:
            case UserTurn():
                self._print(Text.assemble(("> ", "bold green"), visible(item.text)), gap=True)
                self.forget_speaker()
            case Question():
                for language, code in item.unseen_code:
                    self._print(coloured_code(code, language), gap=True)
            case NewFile():
                path = Path(item.folder or "", item.name)
                shown = path.relative_to(here) if path.is_relative_to(here := Path.cwd()) else path
                self.say(f"+ {'Chart' if item.is_chart else 'File'}: {shown}", "green")
            case Handoff():
                self.say(f"{item.speaker} hands over to {item.target}.", gap=True)
            case Notice():
                self.say(item.text, "yellow", gap=True)

    def _draw_reply(self, change: Change, reply: Reply) -> None:
        if change.kind == "reasoning":
            self._activity = "Reasoning"
            self._reasoning.setdefault(reply, []).append(change.text)
        elif change.kind == "text":
            self._write(reply, change.text)
        elif change.kind == "finished":
            if reply not in self._splitters:
                self._reasoning[reply] = [reply.reasoning]
                self._write(reply, reply.text)
            self._tail, self._activity = None, "Working"
            self._print_blocks(self._splitters.pop(reply).finish())
        elif change.kind == "dropped":
            self._tail = None
            self._reasoning.pop(reply, None)
            if self._splitters.pop(reply, None):
                self.say("That reply is discarded.", "yellow", gap=True)

    def _write(self, reply: Reply, text: str) -> None:
        if (splitter := self._splitters.get(reply)) is None:
            splitter = self._splitters[reply] = BlockSplitter()
            self._activity = "Writing"
            self._name(reply.speaker)
            if reasoning := "".join(self._reasoning.pop(reply, ())):
                self.last_reasoning = reasoning
                self.say(f"▸ Reasoning, {len(reasoning.split()):,} words (Ctrl-O at the prompt shows it)")
        if blocks := splitter.feed(text):
            self._tail = None
            self._print_blocks(blocks)
        tail = splitter.tail
        self._tail = _spaced(MarkdownBlock(tail.markdown), gap=self._needs_gap(tail)) if tail.markdown else None

    def _print_blocks(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            self._print(MarkdownBlock(block.markdown), gap=self._needs_gap(block))

    def _needs_gap(self, block: Block) -> bool:
        return not (block.continues or self._is_under_a_name)

    def _name(self, speaker: str) -> None:
        if speaker != self._speaker:
            self.say(speaker, "bold magenta", gap=True)
            self._speaker, self._is_under_a_name = speaker, True

    def _draw_run(self, change: Change, run: CodeRun) -> None:
        if change.kind == "added":
            self._activity = "Running code"
            for language, code in run.unseen_code:
                self._print(coloured_code(code, language), gap=True)
            self.say("Output", gap=True)
        elif change.kind == "output":
            self._add_output(run, change.text)
        elif change.kind == "finished":
            if run not in self._open_lines:
                self._add_output(run, run.output or "(none)")
            self._tail, self._activity = None, "Working"
            if rest := self._open_lines.pop(run):
                self._print(_output([rest]))
            if run.exit_code:
                self.say(f"The code failed with exit code {run.exit_code}.", "red")

    def _add_output(self, run: CodeRun, text: str) -> None:
        *lines, rest = (self._open_lines.get(run, "") + text).split("\n")
        if len(rest := rest[rest.rfind("\r", 0, -1) + 1 :]) > _LONGEST_LINE:
            lines, rest = [*lines, rest], ""
        self._open_lines[run], self._tail = rest, _output([rest]) if rest else None
        if lines:
            self._print(_output(lines))

    def _draw_call(self, change: Change, call: ToolCall) -> None:
        if change.kind == "added":
            if call.speaker:
                self._name(call.speaker)
            text = Text.assemble((visible(call.tool), "cyan"), " ", visible(call.arguments))
            self._print(Barred(text, "blue"), gap=not self._is_under_a_name)
        elif change.kind == "finished" and call.output:
            lines = call.output.rstrip().split("\n")
            shown = [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…" for line in lines]
            if len(shown) > _LINES_OF_A_RESULT + 1:
                shown[_LINES_OF_A_RESULT:] = [f"… and {len(lines) - _LINES_OF_A_RESULT:,} more lines"]
            self.say(f"Result of {call.tool}", "dim" if call.succeeded else "red", gap=True)
            self._print(_output(shown))

    def _print(self, content: RenderableType, *, gap: bool = False) -> None:
        self._is_under_a_name = False
        self.console.print(_spaced(content, gap=gap))


def _spaced(content: RenderableType, *, gap: bool) -> RenderableType:
    return Group(Text(), content) if gap else content


def _output(lines: list[str]) -> RenderableType:
    """A line that a program wrote over, as a progress bar does, shows as it was last."""
    last = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return Barred(Text(visible(_COLOUR_CODES.sub("", "\n".join(last)))), "dim")
