"""Markdown and code as things that `rich` draws. They are parsed as for the page, so text stays text."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

from markdown_it.token import Token
from rich import box, markdown
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from convo.io._markdown import _parser, lexer_name, visible

# The terminal's own colours and no backgrounds, which suits light and dark alike.
THEME = Theme({"markdown.code": "cyan", **{f"markdown.h{level}": "bold" for level in range(1, 7)}})

_BAR = "│ "


class Barred:
    """Draws a bar down the left of `content`."""

    def __init__(self, content: RenderableType, colour: str) -> None:
        self._content = content
        self._colour = colour

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        bar = Segment(_BAR, console.get_style(self._colour))
        inner = options.update(width=max(options.max_width - len(_BAR), 2), height=None)
        for line in console.render_lines(self._content, inner, pad=False):
            yield from (bar, *line, Segment.line())


def coloured_code(code: str, language: str) -> RenderableType:
    code = visible(code).rstrip("\n")
    text = Syntax(code, lexer_name(code, language) or "text", theme="ansi_dark").highlight(code)
    text.rstrip()
    text.no_wrap, text.overflow, text.justify = False, "fold", "default"
    return Barred(text, "blue")


class _CodeBlock(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield coloured_code(self.text.plain, self.lexer_name)


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(markdown.TableElement):
    """A cell that is too wide is folded, where `rich` would cut it short. With no room for that, rows are lines."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            if options.max_width < 6 * len(table.columns):
                rows = zip(*([column.header, *column.cells] for column in table.columns), strict=False)
                yield from (Text(" | ".join(map(str, row))) for row in rows)
                continue
            table.box, table.show_edge = box.SIMPLE_HEAD, False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar[dict[str, type[markdown.MarkdownElement]]] = markdown.Markdown.elements | {
        "fence": _CodeBlock,
        "code_block": _CodeBlock,
        "heading_open": _Heading,
        "table_open": _Table,
    }


class MarkdownBlock:
    """One block of a reply, with no blank line around it. It is parsed only when it is drawn."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        drawn = _Markdown("")
        drawn.parsed = list(_for_rich(_parser().parse(visible(self._text))))
        lines = console.render_lines(drawn, options.update(height=None), pad=False)
        filled = [at for at, line in enumerate(lines) if any(each.text.strip() for each in line)]
        for line in lines[filled[0] : filled[-1] + 1] if filled else ():
            width = cell_len("".join(each.text for each in line).rstrip())  # padding would wrap in a narrower window
            yield from (*Segment.adjust_line_length(line, width), Segment.line())


def _for_rich(tokens: Iterable[Token]) -> Iterator[Token]:
    for token in tokens:
        if alignment := token.attrs.get("class"):
            token.attrs["style"] = f"text-align:{str(alignment).removeprefix('convo-')}"
        if token.type == "address":
            address = visible(token.content.partition(",")[0] if token.content.startswith("data:") else token.content)
            yield Token("text", "", 0, content=address if token.markup == "autolink" else f" ({address})")
        elif token.type in ("text", "softbreak"):
            yield Token("text", "", 0, content=token.content if token.type == "text" else "\n")
        else:
            token.children = token.children and list(_for_rich(token.children))
            yield token
