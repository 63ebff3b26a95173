"""The text of a document, whatever its format."""

import io
import json
import zipfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from convo.knowledge._html import html_text
from convo.knowledge._tables import table_text
from convo.runtime._lazy import require
from convo.runtime._limits import MB, limits, past_limit
from convo.runtime._text import decode

# The text of each page, with its number if the format has pages.
Pages = list[tuple[int | None, str]]

_PLAIN = """txt text md markdown mdx rst adoc org tex log json jsonl xml yaml yml toml
    py pyi js jsx mjs ts tsx vue css java kt scala c h cc cpp hpp cs go rs rb php swift lua pl r jl sh ps1 sql"""
_NOT_READ = ("doc", "odt", "rtf", "epub", "xls", "xlsx", "ods", "ppt", "pptx")
_BARE_NAMES = ("readme", "license", "changelog", "makefile", "dockerfile")


def kind_of(name: str) -> str:
    stem, _, suffix = name.lower().rpartition(".")
    return suffix if stem else "txt" if suffix in _BARE_NAMES else ""


def read(data: bytes, kind: str, encodings: Sequence[str] = ()) -> Pages:
    """Raises whatever the format's library does if the document cannot be read."""
    if kind in _NOT_READ:
        raise ValueError(f"convo does not read .{kind} files. Save it as PDF, DOCX, CSV or text")
    if kind in _BINARY_READERS:
        return _BINARY_READERS[kind](data)
    text = decode(data, encodings).text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")
    return [(None, _TEXT_READERS.get(kind, str)(text))]


def within_limit(sizes: Iterable[int]) -> None:
    """Stops as soon as the sizes so far come to too much, so `sizes` may do the unpacking as it goes."""
    total = 0
    for size in sizes:
        total += size
        if total > limits.document_bytes:
            raise past_limit("its unpacked size", "document_bytes")


def _pdf(data: bytes) -> Pages:
    pages = require("pypdf", extra="rag", purpose="Reading PDF").PdfReader(io.BytesIO(data)).pages
    within_limit(len(stream.get_data()) for page in pages for stream in _drawings(page))
    texts: Pages = [(number, page.extract_text()) for number, page in enumerate(pages, 1)]
    if not any(text.strip() for _, text in texts):
        raise ValueError("it holds no text. If it is a scan, put it through OCR first")
    return texts


def _drawings(page: Any) -> Iterable[Any]:
    """The streams that extracting a page's text unpacks: its own, and those of the forms on it, but no pictures."""
    contents = page["/Contents"] if "/Contents" in page else []  # noqa: SIM401 - get() does not follow a reference
    waiting, seen = [page], set()
    for part in contents if isinstance(contents, list) else [contents]:
        if hasattr(stream := part.get_object(), "get_data"):
            yield stream
    while waiting:
        for reference in _entry(_entry(waiting.pop(), "/Resources"), "/XObject").values():
            form = reference.get_object()
            if hasattr(form, "get_data") and form.get("/Subtype") != "/Image" and id(form) not in seen:
                seen.add(id(form))
                waiting.append(form)
                yield form


def _entry(dictionary: Any, key: str) -> dict[str, Any]:
    value = dictionary[key].get_object() if key in dictionary else None
    return value if isinstance(value, dict) else {}


def _docx(data: bytes) -> Pages:
    docx = require("docx", extra="rag", purpose="Reading DOCX")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        within_limit(member.file_size for member in archive.infolist())
        # An archive may understate its sizes. This reads in small pieces, and stops at the size that is stated.
        unusual = any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in archive.filelist)
        if unusual or not all(_ends_as_stated(archive, member) for member in archive.filelist):
            raise ValueError("it is damaged, or is not packed as Word packs a document")
    body = docx.Document(io.BytesIO(data)).element.body
    # By XPath, since python-docx's own walk passes over tracked insertions, content controls and text boxes.
    blocks = body.xpath("(.//w:p | .//w:tr)[not(ancestor::w:p or ancestor::w:tr)]")
    return [(None, "\n\n".join(map(_docx_text, blocks)))]


def _ends_as_stated(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    stated, member.file_size = member.file_size, member.file_size + 1  # so that a byte too many would show
    with archive.open(member) as file:
        return sum(map(len, iter(lambda: file.read(MB), b""))) == stated


def _docx_text(block: Any) -> str:
    if block.tag.endswith("}tr"):
        return " | ".join(" ".join(map(_docx_text, cell.xpath(".//w:p"))) for cell in block.xpath(".//w:tc"))
    return "".join(run.text for run in block.xpath(".//w:r[not(ancestor::*[local-name() = 'Fallback'])]"))


def _notebook(text: str) -> str:
    return "\n\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])


_BINARY_READERS: dict[str, Callable[[bytes], Pages]] = {"pdf": _pdf, "docx": _docx}
_TEXT_READERS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("html", "htm", "xhtml"), html_text),
    **dict.fromkeys(("csv", "tsv"), table_text),
    "ipynb": _notebook,
}

# Those that are not read are here too, so that nobody takes them to be in the index.
USUAL_KINDS = frozenset({*_PLAIN.split(), *_BINARY_READERS, *_TEXT_READERS, *_NOT_READ})
