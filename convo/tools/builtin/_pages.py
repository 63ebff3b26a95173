"""Turns a downloaded page into text for a model."""

import re

import httpx2

from convo.documents._formats import document_text, is_document
from convo.documents._html import decode_html, html_text
from convo.documents._plain import plain_text
from convo.documents._refusals import UnreadableError, naming
from convo.tools.builtin._sizes import shortened

_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.+|application/(?:.+\+)?(?:json|xml|javascript|(?:x-)?yaml|toml|x-ndjson)|")


def readable(body: bytes, response: httpx2.Response, url: httpx2.URL) -> str:
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    # httpx2 gives the server's charset as the encoding only if Python knows it.
    encodings = [response.encoding] if response.encoding and response.encoding == response.charset_encoding else []
    with naming(label(url)):
        if is_document(body):
            return document_text(body)
        if media_type in _HTML:
            return html_text(decode_html(body, encodings), str(url))
        if not _TEXT.fullmatch(media_type):
            raise UnreadableError(f"it is not a page of text. Its type is {media_type[:100]}")
        return plain_text(body, encodings)


def label(url: httpx2.URL) -> str:
    """A URL for a message, without its user and its query, which may be secret."""
    return shortened(url.host + url.path, 200)
