"""Turns a downloaded page into text for a model."""

import re
from contextlib import suppress
from urllib.parse import urljoin

import httpx2
from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.+|application/(?:.+\+)?(?:json|xml|javascript|(?:x-)?yaml|toml|x-ndjson)|")
_NOT_CONTENT = "title, script, style, noscript, template, svg, canvas, iframe, nav, select, [hidden]"


def readable(body: bytes, response: httpx2.Response, url: httpx2.URL) -> str:
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if media_type in _HTML:
        return _markdown(BeautifulSoup(body, "html.parser", from_encoding=response.charset_encoding), str(url))
    if not _TEXT.fullmatch(media_type):
        raise ValueError(f"That is not a page of text: its type is {media_type[:100]}.")
    return body.decode(response.encoding or "utf-8", errors="replace")


def _markdown(page: BeautifulSoup, url: str) -> str:
    title = page.title.get_text(" ", strip=True) if page.title else ""
    for element in page.select(_NOT_CONTENT):
        element.extract()
    for image in page.select("img"):
        image.replace_with(str(image.get("alt", "")))
    base = page.select_one("base[href]")
    for link in page.select("a[href]"):
        with suppress(ValueError):  # so that the model can follow it
            target = urljoin(urljoin(url, str(base["href"])) if base else url, str(link.attrs.pop("href")))
            if target.startswith(("http://", "https://")):
                link.attrs = {"href": target}
    converter = MarkdownConverter(heading_style="atx", escape_asterisks=False, escape_underscores=False)
    try:
        text = converter.convert_soup(page)
    except RecursionError:  # hundreds of tags that were never closed
        text = page.get_text("\n", strip=True)
    return "\n\n".join(filter(None, [title and f"Title: {title}", text.strip()]))
