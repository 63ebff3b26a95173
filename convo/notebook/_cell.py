"""Draws a view's changes under one cell, as they happen."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from convo.io._blocks import BlockSplitter
from convo.io._html import Renderer, caption, note
from convo.io._items import Change, CodeRun, Item, NewFile, Question, Reply, UserTurn
from convo.io._markdown import render_block, visible
from convo.io._view import View
from convo.notebook._outputs import Output
from convo.runtime._events import Event, ModelCallStarted
from convo.teams._export import chart_url, item_as_markdown

_MOST_HTML_REDRAWN = 16_000
_LIVE_OUTPUT_LINES = 15
_LIVE_OUTPUT_CHARACTERS = 4000


class _GrowingReply:
    """A long reply moves on to a new output now and then, so that each drawing takes a bounded time."""

    def __init__(self, speaker: str, renderer: Renderer, new_output: Callable[[], Output]) -> None:
        self.outputs = [new_output()]
        self._speaker = speaker
        self._renderer = renderer
        self._new_output = new_output
        self._splitter = BlockSplitter()
        self._finished = ""

    def add(self, text: str) -> None:
        for block in self._splitter.feed(text):
            if len(self._finished) > _MOST_HTML_REDRAWN:
                self.outputs[-1].draw(self._turn(self._finished))
                self.outputs.append(self._new_output())
                self._finished = ""
            self._finished += render_block(block)
        self.outputs[-1].draw_soon(self._so_far)

    def _so_far(self) -> str:
        return self._turn(self._finished + render_block(self._splitter.tail) or note("Thinking…"))

    def _turn(self, body: str) -> str:
        return self._renderer.turn(self._speaker, body, is_named=len(self.outputs) == 1)


class Cell:
    """One cell's part of a conversation. Events may come from any thread.

    Args:
        shell: IPython's.
        view: The whole conversation's.
        renderer: The same.
        shows_opening: False if the first message is the cell's own text.
    """

    def __init__(self, shell: Any, view: View, renderer: Renderer, *, shows_opening: bool) -> None:
        self.question: Question | None = None  # that waits for an answer
        self._shell = shell
        self._view = view
        self._renderer = renderer
        self._skips_opening = not shows_opening
        self._lock = threading.RLock()
        self._waiting_sign: Output | None = None
        self._outputs: dict[Item, Output] = {}
        self._replies: dict[Item, _GrowingReply] = {}
        self._latest_output: dict[Item, str] = {}

    def on_event(self, event: Event) -> None:
        with self._lock:
            self._apply(self._view.feed(event))
            if isinstance(event, ModelCallStarted) and not self._replies:
                self._waiting_sign = self._new_output()
                self._waiting_sign.draw_soon(lambda: note("Waiting for the model…"))

    def add_notice(self, text: str) -> None:
        with self._lock:
            self._apply(self._view.add_notice(text))

    def say(self, text: str) -> None:
        """Show a note that is no part of the conversation."""
        with self._lock:
            self._new_output().draw("".join(map(note, text.splitlines())), visible(text))

    def finish(self) -> None:
        with self._lock:
            self._apply(self._view.finish())

    def _apply(self, changes: Iterable[Change]) -> None:
        for kind, item, text in changes:
            if kind in ("finished", "dropped"):
                self._end(item, is_kept=kind == "finished")
            elif isinstance(item, Question):
                self.question = item
                self._draw_whole(item, None)
            elif isinstance(item, Reply) and kind != "added":
                if item not in self._replies:
                    self._replies[item] = _GrowingReply(item.speaker, self._renderer, self._new_output)
                self._replies[item].add(text if kind == "text" else "")
            elif not (item.is_finished or isinstance(item, Reply)):
                self._draw_progress(item, text)

    def _draw_progress(self, item: Item, text: str) -> None:
        if item not in self._outputs:
            self._outputs[item] = self._new_output()
        latest = self._latest_output[item] = (self._latest_output.get(item, "") + text)[-_LIVE_OUTPUT_CHARACTERS:]
        lines = deque(latest.splitlines(), _LIVE_OUTPUT_LINES)
        so_far = replace(item, output="\n".join(lines)) if isinstance(item, CodeRun) else item
        self._outputs[item].draw_soon(lambda: self._renderer.item(so_far))

    def _end(self, item: Item, *, is_kept: bool) -> None:
        outputs = self._replies.pop(item).outputs if item in self._replies else []
        if isinstance(item, Question):
            self.question = None
        elif isinstance(item, UserTurn) and self._skips_opening:
            self._skips_opening = False
        elif isinstance(item, NewFile):
            self._draw_file(item)
        elif is_kept:
            self._draw_whole(item, outputs.pop(0) if outputs else self._outputs.pop(item, None))
        for output in outputs:
            output.draw("")

    def _draw_whole(self, item: Item, output: Output | None) -> None:
        if html := self._renderer.item(item):
            (output or self._new_output()).draw(html, item_as_markdown(item))

    def _draw_file(self, file: NewFile) -> None:
        file.data_url = chart_url(file)  # kept for the export, since later code may save another under its name
        if file.data_url:
            kind, _, data = file.data_url.removeprefix("data:").partition(";base64,")
            if kind not in ("image/png", "image/jpeg"):  # as an output of its own, an SVG could run scripts
                self._draw_whole(file, None)
                return
            self._new_output().publish({kind: data, "text/plain": "A chart"})
        if caption(file):
            self._draw_whole(replace(file, data_url=None), None)

    def _new_output(self) -> Output:
        """Whatever comes next takes the place of the sign that the model is at work."""
        output, self._waiting_sign = self._waiting_sign or Output(self._shell, self._lock), None
        return output
