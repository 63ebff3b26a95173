"""From a `docs_path` to passages: finds the documents, reads each as text, and splits the text."""

import json
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from convo.coding._hidden import hidden_paths
from convo.documents._formats import DOCUMENT_KINDS, Pages, document_pages, is_document
from convo.documents._plain import plain_text
from convo.documents._refusals import UnreadableError, reporting_damage, within_limit
from convo.documents._table_text import csv_text, workbook_text
from convo.documents._workbooks import WORKBOOK_KINDS, is_workbook
from convo.knowledge._store import escape_surrogates
from convo.runtime._errors import MissingFileError

_PLAIN_TEXT_KINDS = """txt text md markdown mdx rst adoc org tex log json jsonl ndjson xml yaml yml toml
    py pyi js jsx mjs ts tsx vue css java kt scala c h cc cpp hpp cs go rs rb php swift lua pl r jl sh ps1 sql"""
_UNSUPPORTED_KINDS = ("doc", "odt", "rtf", "epub", "ppt", "odp")
_HTML_KINDS = ("html", "htm", "xhtml")
_TABLE_KINDS = ("csv", "tsv", *WORKBOOK_KINDS)  # a workbook may be misnamed .csv, and the reverse
_TEXT_FILES_WITHOUT_SUFFIX = ("readme", "license", "changelog", "makefile", "dockerfile")


PathOrURL = Path | str  # an absolute path, or a URL

_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_KIND_BY_MEDIA_TYPE = {"text/html": "html", "text/csv": "csv", "application/json": "json", "application/pdf": "pdf"}
_TIMEOUT_SECONDS = 30

# Before a heading; then after a paragraph, a line, a sentence, a clause and a word.
_BREAKS = tuple(map(re.compile, (r"\n(?=#{1,6} )", r"\n\n", r"\n", r"[.!?]\s|[。！？]", r"[,;]\s|[，；、]", r"\s")))
_LONGEST_TOKEN = 32  # in characters; text that is plainly too long is split without counting its tokens
_TOKENS_PER_CHARACTER = 3  # at worst


@dataclass(frozen=True, slots=True)
class Source:
    name: str  # what an answer cites
    version: str | None  # changes with the content; None if only reading it would tell
    load: Callable[[], tuple[bytes, str]]  # the content and its kind


def path_or_url(given: str | os.PathLike[str]) -> PathOrURL:
    if isinstance(given, str) and given.lower().startswith(("http://", "https://")):
        return given
    return Path(os.path.abspath(Path(given).expanduser()))  # noqa: PTH100 - resolve() would rename what is a link


def find_sources(places: Sequence[PathOrURL], kinds: Collection[str], recursive: bool) -> list[Source]:
    """List the documents in `places`. Each file is named by its path from the folder common to all of them."""
    paths = [place for place in places if isinstance(place, Path)]
    missing = [str(path) for path in paths if not path.exists()]
    if missing and len(missing) == len(places):
        raise MissingFileError(f"docs_path names {', '.join(missing)}, which does not exist.")
    for name in missing:
        warn_skipped(name, "it does not exist")
    folders = [path if path.is_dir() else path.parent for path in paths]
    top = os.path.commonpath(folders) if len({folder.anchor for folder in folders}) == 1 else None
    files: dict[str, Path | os.DirEntry[str]] = {}
    for path in paths:
        name = (path.relative_to(top) if top else path).as_posix()
        if path.is_dir():
            files.update(files_in(path, "" if name == "." else f"{name}/", kinds, recursive))
        elif path.exists():
            files[name] = path
    sources = [web_source(place) for place in places if isinstance(place, str)]
    for name, file in files.items():
        try:
            status = file.stat()
        except OSError as error:
            warn_skipped(name, error.strerror)
        else:
            version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            sources.append(Source(escape_surrogates(name), version, partial(load_file, file)))
    return sources


def files_in(
    folder: Path, prefix: str, kinds: Collection[str], recursive: bool
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The documents in a folder, each with its path from there after `prefix`."""
    private = set(map(str, hidden_paths(folder)))  # passages go to a model, so files with keys are left out
    return _walk(str(folder.resolve()), prefix, kinds, recursive, private)


def warn_skipped(name: str, reason: object) -> None:
    warnings.warn(f"Skipped {name}: {str(reason).rstrip('.')}.", stacklevel=1)


def _walk(
    folder: str, prefix: str, kinds: Collection[str], recursive: bool, private: set[str]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Walk with `os.scandir`, because this runs before every search and `Path` is several times slower."""
    try:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: (entry.is_dir(follow_symlinks=False), entry.name))
    except OSError as error:
        warn_skipped(prefix or folder, error.strerror)
        return
    for entry in entries:
        real = os.path.realpath(entry) if entry.is_symlink() else entry.path
        if entry.name.startswith((".", "~$")) or real in private:  # ~$ marks the lock of a document open in Word
            continue
        if not entry.is_dir(follow_symlinks=False):
            yield from [(prefix + entry.name, entry)] if _file_kind(entry.name) in kinds else []
        elif recursive and entry.name not in _SKIPPED_FOLDERS:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", kinds, recursive, private)


def load_file(place: os.PathLike[str]) -> tuple[bytes, str]:
    file = Path(place)
    if not file.is_file():  # reading a pipe would never end
        raise ValueError("it is not a regular file")
    within_limit([file.stat().st_size])
    return file.read_bytes(), _file_kind(file.name)


def web_source(url: str) -> Source:
    import hashlib

    from convo.models._endpoint import host_of

    parts = urlsplit(url)  # the credentials and the query may be secret, so the name omits them
    query = f"#{hashlib.sha256(parts.query.encode()).hexdigest()[:8]}" if parts.query else ""
    return Source(f"{parts.scheme}://{host_of(url)}{parts.path}{query}", None, partial(_load_page, url))


def _load_page(url: str) -> tuple[bytes, str]:
    import httpx2

    parts: list[bytes] = []
    with httpx2.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
        if not response.is_success:
            raise ValueError(f"the server answered {response.status_code}")

        def receive() -> Iterator[int]:
            for part in response.iter_bytes():
                parts.append(part)
                yield len(part)

        within_limit(receive())
    kind = _file_kind(urlsplit(url).path)
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    return b"".join(parts), _KIND_BY_MEDIA_TYPE.get(media_type, kind if kind in DEFAULT_KINDS else "txt")


def _file_kind(name: str) -> str:
    stem, _, suffix = name.lower().rpartition(".")
    return suffix if stem else "txt" if suffix in _TEXT_FILES_WITHOUT_SUFFIX else ""


def read_pages(data: bytes, kind: str, encodings: Sequence[str] = ()) -> Pages:
    """Return the text of each page. A failure raises an error that gives the cause, such as "it is encrypted"."""
    if kind in _UNSUPPORTED_KINDS:
        raise UnreadableError(f"convo does not read .{kind} files. Save it as PDF, DOCX, PPTX, CSV or text")
    if kind in _TABLE_KINDS and is_workbook(data):
        return [(None, workbook_text(data))]
    if kind in DOCUMENT_KINDS or is_document(data):
        return document_pages(data)
    encodings = encodings and list(dict.fromkeys(["utf-8", *encodings]))  # folders often mix encodings
    text = (
        _html_to_text(data, encodings) if kind in _HTML_KINDS else plain_text(data, encodings, strict=bool(encodings))
    )
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")
    return [(None, _TEXT_READERS.get(kind, str)(text))]


def _html_to_text(data: bytes, encodings: Sequence[str]) -> str:
    from convo.documents._html import decode_html, html_text

    return html_text(decode_html(data, encodings))


def _notebook_text(text: str) -> str:
    with reporting_damage():
        return "\n\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])


_TEXT_READERS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(_TABLE_KINDS, csv_text),
    "ipynb": _notebook_text,
}
# Unsupported kinds are included, so that such a file gets a warning and is not silently left out.
DEFAULT_KINDS = frozenset(
    {*_PLAIN_TEXT_KINDS.split(), *DOCUMENT_KINDS, *_HTML_KINDS, *_TEXT_READERS, *_UNSUPPORTED_KINDS}
)


def split_text(text: str, max_tokens: int, count: Callable[[str], int]) -> list[str]:
    """Split `text` into passages of at most `max_tokens`, each time at the largest break that makes them fit."""
    passages: list[list[str]] = [[]]
    room = max_tokens
    for piece, tokens in _split_at_breaks(text, max_tokens, count, 0):
        if tokens > room:
            passages.append([])
            room = max_tokens
        passages[-1].append(piece)
        room -= tokens
    return [passage for pieces in passages if (passage := "".join(pieces).strip("\n").rstrip())]


def _split_at_breaks(text: str, max_tokens: int, count: Callable[[str], int], level: int) -> Iterator[tuple[str, int]]:
    if len(text) <= max_tokens * _LONGEST_TOKEN and (tokens := count(text)) <= max_tokens:
        yield text, tokens
    elif level == len(_BREAKS):
        width = max(max_tokens // _TOKENS_PER_CHARACTER, 1)
        for start in range(0, len(text), width):
            yield text[start : start + width], count(text[start : start + width])
    else:
        start = 0
        for found in _BREAKS[level].finditer(text):
            yield from _split_at_breaks(text[start : found.end()], max_tokens, count, level + 1)
            start = found.end()
        yield from _split_at_breaks(text[start:], max_tokens, count, level + 1)
