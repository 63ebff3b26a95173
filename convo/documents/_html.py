"""What a reader would see of a web page, as Markdown.

In a table, a label that spans rows is repeated in each, and a number is given once.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from convo.documents._cells import repeated_label
from convo.documents._plain import plain_text, raised
from convo.documents._refusals import UnreadableError
from convo.runtime._text import USUAL_ENCODINGS

_NOT_TEXT = "title, script, style, template, svg, canvas, iframe"
_NOT_CONTENT = "noscript, nav, select, [hidden]"

# The elements that a start tag closes, since HTML lets their end tags be left out.
_CLOSES = {
    **dict.fromkeys(("p", "div", "table", "ul", "ol", "pre", "h1", "h2", "h3", "h4", "h5", "h6"), ("p",)),
    **dict.fromkeys(("td", "th"), ("p", "td", "th")),
    **dict.fromkeys(("dt", "dd"), ("p", "dt", "dd")),
    **dict.fromkeys(("tbody", "tfoot"), ("p", "td", "th", "tr", "thead", "tbody")),
    "tr": ("p", "td", "th", "tr"),
    "li": ("p", "li"),
    "option": ("option",),
}
# markdownify would join the words of one of these to those of the next.
_OWN_LINE = "header, footer, nav, main, aside, address, summary, details, option, button, label, legend, form, center"
_MOST_COLUMNS = 1000  # that one cell can span, as in browsers
_MOST_ADDED_CELLS = 200_000
_LONGEST_REPEATED_LABEL = 100


def decode_html(data: bytes, encodings: Sequence[str] = ()) -> str:
    """A page may declare any encoding, and may have been saved in another since."""
    declared = EncodingDetector.find_declared_encoding(data, is_html=True)
    is_usual = declared in (None, "iso-8859-1", "latin1")  # browsers read those as cp1252, and pages rely on it
    return plain_text(data, encodings or (() if is_usual else [str(declared), *USUAL_ENCODINGS]))


def html_text(html: str, url: str | None = None) -> str:
    """All the text of a page. With the `url` that it came from, only its content, with links that can be followed."""
    page = _Page(f"{html}\n", "html.parser")  # bs4 warns about a single line that looks like a URL or a file's name
    title = page.title.get_text(" ", strip=True) if page.title else ""
    for element in page.select(f"{_NOT_TEXT}, {_NOT_CONTENT}" if url else _NOT_TEXT):
        element.extract()
    for image in page.select("img"):
        image.name, image.string = "span", str(image.get("alt", ""))
    for element in page.select("strike"):
        element.name = "del"
    _mark_superscripts(page)
    _fill_row_spans(page)
    for element in page.select(_OWN_LINE):
        element.name = "div"
    _resolve_links(page, url)
    converter = MarkdownConverter(heading_style="atx", escape_asterisks=False, escape_underscores=False)
    try:
        text = converter.convert_soup(page)
    except RecursionError:  # hundreds of tags that were never closed
        text = page.get_text("\n", strip=True)
    return "\n\n".join(filter(None, [title and f"Title: {title}", re.sub(r"\n{3,}", "\n\n", text.strip())]))


def _mark_superscripts(page: BeautifulSoup) -> None:
    for superscript in reversed(page.select("sup")):
        if superscript.a:  # one that is a link is the mark of a footnote
            continue
        before = superscript.previous_sibling
        if isinstance(before, Tag) and before.name == "sup" and not before.a:
            before.append(superscript.extract().get_text())
        else:
            superscript.string = raised(superscript.get_text())


def _fill_row_spans(page: BeautifulSoup) -> None:
    """Markdown has no cell that spans rows. Each lower row gets its own, or its others would move to the left."""
    spanning: dict[int, dict[int, tuple[int, int, str]]] = {}  # by group of rows and column: rows left, width, text
    added = 0
    for row in page.select("tr"):
        above, cells, column = spanning.pop(id(row.parent), {}), row.find_all(("td", "th"), recursive=False), 0
        below = spanning[id(row.parent)] = {at: (n - 1, width, text) for at, (n, width, text) in above.items() if n > 1}
        if (added := added + len(above)) > _MOST_ADDED_CELLS:
            raise UnreadableError(f"its merged table cells cover over {_MOST_ADDED_CELLS:,} others")
        for cell in [*cells, None]:
            while column in above:
                _, width, text = above[column]
                filler = page.new_tag("td", colspan=str(width), string=text)
                if cell is None:
                    row.append(filler)
                else:
                    cell.insert_before(filler)
                column += width
            if cell is not None:
                width = min(_span(cell, "colspan") or 1, _MOST_COLUMNS)
                if (height := _span(cell, "rowspan") or _MOST_ADDED_CELLS) > 1:  # 0 means all that follow
                    text = cell.get_text(" ", strip=True)
                    below[column] = height - 1, width, repeated_label(text) * (len(text) <= _LONGEST_REPEATED_LABEL)
                column += width


def _span(cell: Tag, name: str) -> int:
    found = re.match(r"\s*([0-9]{1,6})", str(cell.get(name, "")))
    return int(found[1]) if found else 1


def _resolve_links(page: BeautifulSoup, url: str | None) -> None:
    base = page.select_one("base[href]")
    for link in page.select("a[href]"):
        href = str(link.attrs.pop("href"))
        with suppress(ValueError):
            target = url and urljoin(urljoin(url, str(base["href"])) if base else url, href)
            if target and target.startswith(("http://", "https://")):
                link.attrs = {"href": target}


class _Page(BeautifulSoup):
    """Left alone, Python's parser puts each unclosed cell or list item inside the one before."""

    def handle_starttag(self, name: str, *details: Any, **options: Any) -> Tag | None:
        while self.currentTag is not None and self.currentTag.name in _CLOSES.get(name, ()):
            self.handle_endtag(self.currentTag.name)
        return super().handle_starttag(name, *details, **options)
