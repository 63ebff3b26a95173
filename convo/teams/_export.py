"""A conversation as one file to share, with its charts inside it.

write_export(Path("chat.html"), view.items, title="Sales", subtitle=str(view.totals))
"""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convo.coding._attachments import split_attachments
from convo.coding._files import read_file, write_file
from convo.io._html import Renderer, caption, fragment, is_image_data
from convo.io._items import CodeRun, Item, NewFile, Question, Reply, ToolCall, UserTurn
from convo.io._markdown import escape, visible
from convo.io._view import View
from convo.journal import _manage
from convo.journal._format import Node
from convo.journal._store import Store
from convo.runtime._errors import MisuseError
from convo.runtime._image_formats import image_format
from convo.runtime._limits import MB

_LARGEST_CHART = 10 * MB
_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title>
<style>
:root{{color-scheme:light dark}}
body{{max-width:56rem;margin:2rem auto;padding:0 1rem;font:14px/1.5 system-ui,sans-serif}}
body>h1{{margin:0;font-size:1.5rem;overflow-wrap:anywhere}}
body>h2{{margin:1.5rem 0 .5rem;font-size:1.1rem}}
body>p{{margin:0 0 1.5rem;opacity:.75}}
body>table{{width:100%;border-collapse:collapse}}
body>table :is(th,td){{padding:4px 12px 4px 0;border-bottom:1px solid #8884;text-align:left;vertical-align:top}}
body>table td:is(:nth-child(2),:last-child){{overflow-wrap:anywhere}}
</style>
</head>
<body>
<h1>{title}</h1>
<p>{subtitle}</p>
{conversation}
{appendix}
</body>
</html>
"""


def write_export(path: Path, items: Sequence[Item], *, title: str, subtitle: str = "") -> None:
    """Write a page or Markdown, as the suffix of `path` says, whole or not at all.

    Raises:
        MisuseError: The suffix is neither, or the file cannot be written.
    """
    form = {".html": as_page, ".htm": as_page, ".md": as_markdown}.get(path.suffix.lower())
    if form is None:
        raise MisuseError(f"{path} must end in .html for a page, or in .md for Markdown.")
    write_whole(path, form(items, title=title, subtitle=subtitle))


def write_whole(path: Path, text: str) -> None:
    """Raises `MisuseError` if the file cannot be written."""
    try:
        write_file(text.encode(), path.expanduser().resolve())
    except OSError as error:
        raise MisuseError(f"{path} cannot be written: {error.strerror or error}. Give another path.") from None


def as_page(items: Sequence[Item], *, title: str, subtitle: str = "", appendix: str = "") -> str:
    """A page that has no scripts and loads nothing. `appendix` is HTML to put at its end."""
    conversation = fragment(items_as_html(items)) if items else ""
    return _PAGE.format(title=escape(title), subtitle=escape(subtitle), conversation=conversation, appendix=appendix)


def items_as_html(items: Sequence[Item]) -> str:
    """To go inside a `fragment`, which has the styles."""
    return "".join(map(Renderer().item, _with_charts(items)))


def items_of_run(store: Store, name: str) -> list[Item]:
    view = View(own_words=lambda message: split_attachments(message)[0])
    for entry in _manage.timeline(store, name)[1]:
        if not isinstance(entry, Node):
            view.add_message(entry["message"], entry["from"])
        elif entry.kind == "code" and entry.state == "finished":
            view.add_run(entry.start["agent"], entry.end["result"])
    view.finish()
    return view.items


def as_markdown(items: Sequence[Item], *, title: str, subtitle: str = "") -> str:
    parts = [f"# {visible(title)}", visible(subtitle), *map(item_as_markdown, _with_charts(items))]
    return "\n\n".join(filter(None, parts)) + "\n"


def item_as_markdown(item: Item) -> str:
    parts, images = [caption(item)], []
    match item:
        case UserTurn() | Reply():
            parts, images = [f"**{item.speaker}**", item.text], item.images
        case CodeRun() | Question():
            parts[:0] = [_fenced(block.code, block.language) for block in item.unseen_code]
            parts.append(_fenced(item.output) if isinstance(item, CodeRun) else "")
        case ToolCall():
            parts += [_fenced(item.arguments, "json"), _fenced(item.output)]
        case NewFile(data_url=str(url)):
            images = [url]
    pictures = [f"![An image]({url})" for url in images if is_image_data(url)]
    return "\n\n".join([*map(visible, filter(None, parts)), *pictures])


def chart_url(file: NewFile) -> str | None:
    """A chart as a data URL, or None if it is gone, too large, no image, or a link, which code may have made."""
    if file.data_url or not file.is_chart:
        return file.data_url
    try:
        data = read_file(Path(file.folder or "", file.name), _LARGEST_CHART + 1)
    except (OSError, ValueError):
        return None
    kind = image_format(data) or ("svg+xml" if file.name.lower().endswith(".svg") and b"<svg" in data else None)
    return (
        f"data:image/{kind};base64,{base64.b64encode(data).decode()}" if kind and len(data) <= _LARGEST_CHART else None
    )


def _with_charts(items: Sequence[Item]) -> list[Item]:
    """A chart that was saved twice under one name shows at its last place, since the file holds that version."""
    urls = {item: chart_url(item) for item in items if isinstance(item, NewFile)}
    last = {url: item for item, url in urls.items()}
    return [
        replace(item, data_url=urls[item] if last[urls[item]] is item else None) if isinstance(item, NewFile) else item
        for item in items
    ]


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" + max(re.findall("`+", f"`` {text}"), key=len)
    return f"{fence}{language}\n{text}\n{fence}" if text else ""
