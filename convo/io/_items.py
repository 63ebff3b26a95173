"""The things that a view of a conversation shows. `_view.py` makes them, and each view gives them its own look.

Their text has no stop word and no key. It may have control characters, so draw it through `_markdown.visible`.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from convo.runtime._chart_files import was_displayed
from convo.runtime._events import QuestionAsked


class Code(NamedTuple):
    language: str
    code: str


@dataclass(eq=False)
class Item:
    speaker: str  # empty if nobody is to be named
    id: int = field(default=0, kw_only=True)  # unique in its view
    # Until it is finished, an item's text, reasoning and output are only in its changes.
    is_finished: bool = field(default=True, kw_only=True)


@dataclass(eq=False)
class UserTurn(Item):
    text: str
    images: list[str] = field(default_factory=list)  # URLs, of which only those with data are to be loaded


@dataclass(eq=False)
class Reply(Item):
    text: str = ""  # Markdown, with its code
    reasoning: str = ""
    images: list[str] = field(default_factory=list)


@dataclass(eq=False)
class CodeRun(Item):
    unseen_code: list[Code] = field(default_factory=list)  # what no earlier item has shown; usually nothing
    output: str = ""
    exit_code: int | None = None  # None if it was cut short


@dataclass(eq=False)
class ToolCall(Item):
    tool: str
    arguments: str
    output: str = ""
    succeeded: bool | None = None  # None if there is no result


@dataclass(eq=False)
class Handoff(Item):
    target: str


@dataclass(eq=False)
class NewFile(Item):
    name: str  # its path from `folder`, if that is known
    folder: str | None = None
    is_chart: bool = False  # whether to draw it; a second copy of a chart is only named
    data_url: str | None = None  # its content, if a message holds that

    @property
    def has_own_name(self) -> bool:
        """False for a chart that code only displayed, whose name means nothing to a reader."""
        return self.folder is not None and not was_displayed(self.name)


@dataclass(eq=False)
class Question(Item):
    prompt: str  # without the code or the calls, which have been shown
    event: QuestionAsked  # to answer with
    unseen_code: list[Code] = field(default_factory=list)
    answer: str | None = None


@dataclass(eq=False)
class Notice(Item):
    text: str


@dataclass
class Totals:
    tokens: int = 0
    cost: float = 0  # in dollars, for what did not come from a cache

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens · ${self.cost:,.4f}"


class Change(NamedTuple):
    """An item is "added". One that is not finished by then may grow, and is later "finished" or "dropped".

    It grows by "text", "reasoning" or "output", and `text` is then the new piece. An item that was whole from the start
    has "added" and "finished" alone. `is_finished` may be ahead of a list of changes, so go by `kind`.
    """

    kind: Literal["added", "text", "reasoning", "output", "finished", "dropped"]
    item: Item
    text: str = ""
