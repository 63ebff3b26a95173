"""The text of a document, whatever its format."""

import json
from collections.abc import Callable, Sequence

from convo.documents._formats import DOCUMENT_KINDS, Pages, document_pages, is_document
from convo.documents._plain import plain_text
from convo.documents._refusals import UnreadableError, reporting_damage
from convo.documents._table_text import csv_text, workbook_text
from convo.documents._workbooks import WORKBOOK_KINDS, is_workbook

_PLAIN = """txt text md markdown mdx rst adoc org tex log json jsonl ndjson xml yaml yml toml
    py pyi js jsx mjs ts tsx vue css java kt scala c h cc cpp hpp cs go rs rb php swift lua pl r jl sh ps1 sql"""
_NOT_READ = ("doc", "odt", "rtf", "epub", "ppt", "odp")
_WEB_PAGES = ("html", "htm", "xhtml")
_TABLES = ("csv", "tsv", *WORKBOOK_KINDS)  # either may be saved under the name of the other
_BARE_NAMES = ("readme", "license", "changelog", "makefile", "dockerfile")


def kind_of(name: str) -> str:
    stem, _, suffix = name.lower().rpartition(".")
    return suffix if stem else "txt" if suffix in _BARE_NAMES else ""


def read(data: bytes, kind: str, encodings: Sequence[str] = ()) -> Pages:
    """Raises an error whose message is the cause, such as "it is encrypted", if the document cannot be read."""
    if kind in _NOT_READ:
        raise UnreadableError(f"convo does not read .{kind} files. Save it as PDF, DOCX, PPTX, CSV or text")
    if kind in _TABLES and is_workbook(data):
        return [(None, workbook_text(data))]
    if kind in DOCUMENT_KINDS or is_document(data):
        return document_pages(data)
    encodings = encodings and list(dict.fromkeys(["utf-8", *encodings]))  # a folder seldom has only the one
    text = _web_page(data, encodings) if kind in _WEB_PAGES else plain_text(data, encodings, strict=bool(encodings))
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")
    return [(None, _TEXT_READERS.get(kind, str)(text))]


def _web_page(data: bytes, encodings: Sequence[str]) -> str:
    from convo.documents._html import decode_html, html_text

    return html_text(decode_html(data, encodings))


def _notebook(text: str) -> str:
    with reporting_damage():
        return "\n\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])


_TEXT_READERS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(_TABLES, csv_text),
    "ipynb": _notebook,
}

# Those that are not read are here too, so that nobody takes them to be in the index.
USUAL_KINDS = frozenset({*_PLAIN.split(), *DOCUMENT_KINDS, *_WEB_PAGES, *_TEXT_READERS, *_NOT_READ})
