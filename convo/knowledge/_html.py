"""What a reader would see of a web page."""

import re
from html.parser import HTMLParser

_UNSEEN = ("script", "style", "template", "svg")
_BREAKS = {
    **dict.fromkeys(("p", "pre", "title", "table", "ul", "ol", "dl", "blockquote", "section", "article", "hr"), "\n\n"),
    **dict.fromkeys(("div", "br", "li", "tr", "dt", "dd", "header", "footer", "nav", "main", "aside"), "\n"),
    **dict.fromkeys(("caption", "figcaption", "summary", "option", "button", "label", "address"), "\n"),
    **{f"h{level}": "\n\n" for level in range(1, 7)},
}
_OPENINGS = {"td": " | ", "th": " | ", **{f"h{level}": "#" * level + " " for level in range(1, 7)}}


def html_text(html: str) -> str:
    reader = _Reader()
    reader.feed(html)
    reader.close()
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in "".join(reader.parts).split("\n")))


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts = ["\n"]
        self._open = dict.fromkeys((*_UNSEEN, "pre"), 0)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in self._open:
            self._open[tag] += 1
        self._add(_BREAKS.get(tag, "") + _OPENINGS.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        if self._open.get(tag):
            self._open[tag] -= 1
        self._add(_BREAKS.get(tag, ""))

    def handle_data(self, data: str) -> None:
        if not self._open["pre"]:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.parts[-1][-1].isspace() else data
        self._add(data)

    def _add(self, text: str) -> None:
        if text and not any(self._open[tag] for tag in _UNSEEN):
            self.parts.append(text)
