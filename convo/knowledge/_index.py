"""The search index of one `docs_path`, which is brought up to date with its documents before each search."""

import hashlib
import html
import json
import math
import re
import secrets
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from tqdm import tqdm

from convo.knowledge import _documents
from convo.knowledge._documents import Source
from convo.knowledge._embedders import embedder_for
from convo.knowledge._settings import Settings
from convo.knowledge._store import Metadata, Passage, Store
from convo.runtime._drive import cancelled
from convo.runtime._errors import Cancelled, ConfigError
from convo.runtime._secrets import keep_private, redact

# The closing quote is optional, so that an unclosed string is scanned once and not in quadratic time.
_JSON_STRING = re.compile(r'"(?>(?:[^"\\\n]|\\.)*)"?', re.DOTALL)
_XML_REFERENCE = re.compile(r"&#?\w{1,8};")

_READER_VERSION = 3  # raise it when reading or splitting changes, so that every document is indexed again
_PASSAGES_PER_WRITE = 2_000
_PROGRESS_DELAY_SECONDS = 1.0

Texts = list[tuple[str, Metadata]]


class Index:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._embedder = embedder_for(settings.embedder)
        self._folder = settings.folder
        self._lock = threading.Lock()
        self._failed: dict[str, str] = {}  # stamps of unreadable sources, which are not retried until they change
        self._instance_id = secrets.token_hex(4)
        if settings.docs_path:
            keep_private(self._path())

    def search(self, query: str, limit: int, containing: str = "", *, quiet: bool = False) -> list[Passage]:
        """Bring the index up to date, and search it."""
        with self._lock:
            if self._settings.docs_path:
                self._update(quiet)
            with _progress_bar("Embedding", "passages", quiet) as bar:

                def advance(done: int, total: int) -> None:
                    bar.total = total
                    bar.update(done - bar.n)

                self._store.embed_missing(advance)
        threshold = self._settings.distance_threshold if self._settings.distance_threshold >= 0 else math.inf
        found = self._store.search(query, limit, containing=containing, max_distance=threshold)
        return [passage for passage in found if passage.distance is None or passage.distance < threshold]

    @cached_property
    def _store(self) -> Store:
        store = Store(self._path(), embedder=self._embedder)
        if self._settings.overwrite and self._settings.docs_path:
            store.clear()
        return store

    def _path(self) -> Path:
        """The index's file. Its name hashes the settings that decide the passages, so unlike agents never share one."""
        settings = self._settings
        readable = re.sub(r"[^\w.-]", "_", settings.collection_name)[:40]
        collection = f"{readable}-{_digest(settings.collection_name)[:4]}"
        if settings.docs_path:
            kinds = sorted(settings.custom_text_types) if "custom_text_types" in settings.model_fields_set else None
            splitter = settings.custom_text_split_function
            cutting = settings.chunk_token_size, getattr(splitter, "__qualname__", type(splitter).__qualname__)
            places = list(map(str, settings.docs_path))
            return self._folder / f"{collection}-{_digest([places, kinds, settings.recursive, cutting])}.sqlite"
        built = list(self._folder.glob(f"{collection}-*.sqlite"))
        if len(built) != 1:
            raise ConfigError(
                f"retrieve_config has no docs_path, and {self._folder} holds {len(built) or 'no'} indexes of the "
                f"collection {settings.collection_name!r}. Set docs_path to a file, a folder or a list of them."
            )
        return built[0]

    def _update(self, quiet: bool) -> None:
        settings = self._settings
        sources = _documents.find_sources(settings.docs_path, settings.custom_text_types, settings.recursive)
        known = self._store.sources()
        if gone := known.keys() - {source.name for source in sources}:
            self._write(dict.fromkeys(gone))
        stale = [
            each for each in sources if self._stamp(each) not in (known.get(each.name), self._failed.get(each.name))
        ]
        changes: dict[str, tuple[Texts, str] | None] = {}
        waiting = 0
        for source in _progress_bar("Indexing", "files", quiet, stale):
            if cancelled():
                raise Cancelled("This chat was cancelled.")
            if (texts := self._read(source)) is not None:
                changes[source.name] = texts, self._stamp(source)
            elif source.version and source.name in known:  # a page that is out of reach keeps its last copy
                changes[source.name] = None
            waiting += len(texts or ())
            if waiting >= _PASSAGES_PER_WRITE:
                self._write(changes)
                changes, waiting = {}, 0
        self._write(changes)
        if not self._store.sources():
            why = f"none of its {len(sources)} documents could be read" if sources else "it holds no documents"
            raise ConfigError(
                f"There is nothing to search in docs_path: {why}. It takes text, Markdown, code, HTML, CSV, PDF, "
                "DOCX and PPTX; list any other suffix in custom_text_types."
            )

    def _stamp(self, source: Source) -> str:
        """A string that changes when `source` must be indexed again.

        A change to a web page or to a user's function cannot be detected, so each `Index` reads those afresh once.
        """
        settings = self._settings
        is_custom = settings.model_fields_set & {"custom_text_split_function", "custom_token_count_function"}
        encodings = settings.encodings if "encodings" in settings.model_fields_set else ""
        instance = self._instance_id if is_custom or source.version is None else ""
        return f"{_READER_VERSION} {source.version} {encodings} {instance}"

    def _read(self, source: Source) -> Texts | None:
        try:
            data, kind = source.load()
            pages = _documents.read_pages(data, kind, self._settings.encodings)
        except Exception as error:  # each format's library has errors of its own, and lets others through
            self._failed[source.name] = self._stamp(source)
            _documents.warn_skipped(source.name, redact(getattr(error, "strerror", None) or str(error) or repr(error)))
            return None
        if self._settings.custom_text_split_function is None:  # a custom splitter may need the raw text
            pages = [(page, _decode_escapes(whole, kind)) for page, whole in pages]
        return [(text, {"page": page} if page else {}) for page, whole in pages for text in self._split(redact(whole))]

    def _split(self, text: str) -> list[str]:
        settings = self._settings
        if settings.custom_text_split_function is None:
            return _documents.split_text(text, settings.chunk_token_size, settings.count)
        given = settings.custom_text_split_function(text)
        pieces = list(given or ())
        if isinstance(given, str | None) or not all(isinstance(piece, str) for piece in pieces):
            raise ConfigError("custom_text_split_function must return a list of strings.")
        return [piece for piece in pieces if piece.strip()]

    def _write(self, changes: dict[str, tuple[Texts, str] | None]) -> None:
        if not changes:  # so that an index which is up to date may be read-only
            return
        with self._store.transaction():
            for name, change in changes.items():
                if change is None:
                    self._store.remove(name)
                else:
                    self._store.replace(name, change[0], stamp=change[1])


def _progress_bar(task: str, unit: str, quiet: bool, items: list[Source] | None = None) -> "tqdm[Any]":
    return tqdm(items, desc=task, unit=f" {unit}", delay=_PROGRESS_DELAY_SECONDS, disable=quiet)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _decode_escapes(text: str, kind: str) -> str:
    """Decode the escapes in a data file, such as `\\u8336` for 茶, so that a search sees the characters.

    The file is never parsed whole, so this also works for JSON with comments, JSON Lines and truncated files.
    """
    if kind in ("json", "jsonl", "ndjson", "jsonc", "geojson", "toml"):
        return _decode_quoted_strings(text, json.loads)
    if kind in ("yaml", "yml"):
        return _decode_quoted_strings(text, yaml.safe_load)
    if kind == "xml":
        return _XML_REFERENCE.sub(lambda found: html.unescape(found[0]), text)
    return text


def _decode_quoted_strings(text: str, parse: Callable[[str], str]) -> str:
    def replace(found: re.Match[str]) -> str:
        if "\\" not in found[0]:
            return found[0]
        try:
            value = parse(found[0])
        except (ValueError, yaml.YAMLError):
            return found[0]
        if value.startswith(("{", "[")):  # JSON that was stored as a string
            value = _decode_escapes(value, "json")
        return f'"{value}"'

    return _JSON_STRING.sub(replace, text)
