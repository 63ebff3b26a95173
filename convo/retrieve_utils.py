"""AutoGen's helpers for finding documents and cutting them up, on the readers that `RetrieveUserProxyAgent` uses."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from convo.knowledge import _documents
from convo.runtime._errors import MisuseError
from convo.runtime._imports import lazy_exports
from convo.token_count_utils import count_token

__all__ = [
    "TEXT_FORMATS",
    "VALID_CHUNK_MODES",
    "extract_text_from_pdf",
    "get_file_from_url",
    "get_files_from_dir",
    "is_url",
    "parse_html_to_markdown",
    "split_files_to_chunks",
    "split_text_to_chunks",
]

TEXT_FORMATS = [
    *("txt", "md", "rst", "log", "json", "jsonl", "xml", "yaml", "yml", "csv", "tsv", "html", "htm"),
    *("pdf", "docx", "pptx", "xlsx"),
]
VALID_CHUNK_MODES = frozenset({"one_line", "multi_lines"})

_DOWNLOADS = Path("tmp/chromadb")  # where AutoGen puts them

_Path = str | os.PathLike[str]


def split_text_to_chunks(
    text: str,
    max_tokens: int = 4000,
    chunk_mode: str = "multi_lines",
    must_break_at_empty_line: bool = True,
    overlap: int = 0,
) -> list[str]:
    """Cut text into chunks, at the largest break that makes them fit: a heading, a paragraph, a line or a sentence.

    Args:
        text: The text. If it fits, it is one chunk.
        max_tokens: The most that a chunk holds.
        chunk_mode: "multi_lines", or "one_line" to give each line a chunk of its own.
        must_break_at_empty_line: Has no effect. A paragraph is cut only if it cannot fit in a chunk.
        overlap: How many lines of each chunk open the next, as far as they fit. Not for "one_line".

    Returns:
        The chunks in order, none of them blank.
    """
    if chunk_mode not in VALID_CHUNK_MODES:
        raise MisuseError(f"chunk_mode is 'multi_lines' or 'one_line', not {chunk_mode!r}.")
    if max_tokens < 1:
        raise MisuseError(f"max_tokens must be 1 or more, not {max_tokens!r}.")
    chunks = _documents.split_text(text, max_tokens, count_token)
    if len(chunks) > 1 and chunk_mode == "one_line":
        return [chunk for line in text.split("\n") for chunk in _documents.split_text(line, max_tokens, count_token)]
    return _overlapping(text, max_tokens, overlap) if len(chunks) > 1 and overlap > 0 else chunks


def split_files_to_chunks(
    files: Iterable[_Path | tuple[str, str]],
    max_tokens: int = 4000,
    chunk_mode: str = "multi_lines",
    must_break_at_empty_line: bool = True,
    custom_text_split_function: Callable[[str], list[str]] | None = None,
) -> tuple[list[str], list[dict[str, str]]]:
    """Read files and cut them into chunks. One that is damaged, encrypted or too large is skipped with a warning.

    Word, PowerPoint and Excel files need no other package, and RTF is not read. The chunks differ from AutoGen's, since
    they are cut at headings, paragraphs and sentences, and short ones are kept.

    Args:
        files: Paths, or the (path, URL) of downloads, as `get_files_from_dir` gives them.
        max_tokens: As in `split_text_to_chunks`.
        chunk_mode: As in `split_text_to_chunks`.
        must_break_at_empty_line: As in `split_text_to_chunks`.
        custom_text_split_function: Cuts a file's text, in place of `split_text_to_chunks`.

    Returns:
        The chunks, and a `{"source": path or URL}` for each.
    """
    chunks: list[str] = []
    sources: list[dict[str, str]] = []
    for file in files:
        path, source = file if isinstance(file, tuple) else (file, os.fspath(file))
        if not (text := _text_of(Path(path))).strip():
            continue
        if custom_text_split_function is None:
            pieces = split_text_to_chunks(text, max_tokens, chunk_mode, must_break_at_empty_line)
        else:
            pieces = custom_text_split_function(text)
        chunks += pieces
        sources += [{"source": source} for _ in pieces]
    return chunks, sources


def extract_text_from_pdf(file: _Path) -> str:
    """The text of the PDF at the path `file`; or "", with a warning that says why it cannot be read."""
    return _text_of(Path(file), "pdf")


def get_files_from_dir(
    dir_path: _Path | Sequence[_Path], types: Sequence[str] = TEXT_FORMATS, recursive: bool = True
) -> list[str | tuple[str, str]]:
    """List documents. In a folder, hidden files and config lists are passed over.

    Args:
        dir_path: A folder, a file or a URL; or a list of these, in which one that is missing only gets a warning.
        types: The extensions to take from a folder.
        recursive: Whether to look in its subfolders.

    Returns:
        The path of each file, and the (path, URL) of each download.

    Raises:
        ValueError: `types` is empty, or the one path given does not exist.
    """
    if not types:
        raise MisuseError("types must name at least one extension, such as 'md'.")
    kinds = {extension.lower().removeprefix(".") for extension in types}
    given: Sequence[_Path] = [dir_path] if isinstance(dir_path, str | os.PathLike) else dir_path
    files: list[str | tuple[str, str]] = []
    for place in (os.fspath(each) for each in given):
        if is_url(place):
            files += filter(None, [get_file_from_url(place)])
        elif Path(place).is_dir():
            files += [str(Path(place, name)) for name, _ in _documents.files_in(Path(place), "", kinds, recursive)]
        elif Path(place).exists():
            files.append(place)
        elif given is not dir_path:
            raise MisuseError(f"{place} does not exist.")
        else:
            _documents.warn_skipped(place, "it does not exist")
    return files


def get_file_from_url(url: str, save_path: _Path | None = None) -> tuple[str, str] | None:
    """Download a document, of at most `convo.limits.document_bytes`. A web page is saved as Markdown.

    Args:
        url: Its address.
        save_path: The file to write, or an existing folder to put it in. The default is the folder `tmp/chromadb`.

    Returns:
        The file's path and `url`; or None, with a warning, if the download fails.
    """
    import httpx2

    from convo.documents._html import decode_html

    source = _documents.web_source(url)
    try:
        data, kind = source.load()
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        _documents.warn_skipped(source.name, error)
        return None
    if kind in ("html", "htm", "xhtml"):
        data, kind = parse_html_to_markdown(decode_html(data), url).encode(), "md"
    path = Path(_DOWNLOADS if save_path is None else save_path)
    if save_path is None or path.is_dir():
        stem = re.sub(r"\W+", "_", source.name.partition("://")[2], flags=re.ASCII)[:100]
        path /= f"{stem}_{hashlib.sha256(url.encode()).hexdigest()[:8]}.{kind}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return str(path), url


def parse_html_to_markdown(html: str, url: str | None = None) -> str:
    """Turn a web page into Markdown.

    Args:
        html: The page.
        url: Where it came from. With this, menus are dropped, and links are kept as full addresses.

    Returns:
        Its text, under its title as a heading.
    """
    from convo.documents._html import html_text

    return re.sub(r"\ATitle: ", "# ", html_text(html, url))


def is_url(string: str) -> bool:
    """Whether `string` has both a scheme and a host."""
    try:
        parts = urlsplit(string)
    except ValueError:
        return False
    return bool(parts.scheme and parts.netloc)


def _text_of(path: Path, kind: str | None = None) -> str:
    path.stat()  # a missing file is the caller's mistake, and raises
    try:
        data, named_kind = _documents.load_file(path)
        return "\n\n".join(text for _, text in _documents.read_pages(data, kind or named_kind))
    except ValueError as error:  # which includes an unreadable file and one past the limit
        _documents.warn_skipped(str(path), error)
        return ""


def _overlapping(text: str, max_tokens: int, overlap: int) -> list[str]:
    longest_line = max(count_token(f"{line}\n") for line in text.split("\n"))
    chunks = _documents.split_text(text, max_tokens - min(overlap * longest_line, max_tokens // 2), count_token)
    result = chunks[:1]
    for before, chunk in pairwise(chunks):
        lines = before.split("\n")[-overlap:]
        candidates = ("\n".join([*lines[start:], chunk]) for start in range(len(lines)))
        result.append(next((each for each in candidates if count_token(each) <= max_tokens), chunk))
    return result


if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, {})  # explains what is left out
