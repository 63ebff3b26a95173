"""A store that is kept in step with the documents of one `docs_path`."""

import hashlib
import math
import re
import secrets
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

from tqdm import tqdm

from convo.knowledge import _chunks, _documents, _sources
from convo.knowledge._embedders import embedder_for
from convo.knowledge._escapes import unescaped
from convo.knowledge._settings import Settings
from convo.knowledge._sources import Source
from convo.knowledge._store import Metadata, Passage, Store
from convo.runtime._drive import cancelled
from convo.runtime._errors import Cancelled, ConfigError
from convo.runtime._secrets import keep_private, redact

_READER = 3  # raise it when a document would be read or cut differently, and every index follows
_PASSAGES_PER_WRITE = 2_000
_QUIET_SECONDS = 1.0

Texts = list[tuple[str, Metadata]]


class Index:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._embedder = embedder_for(settings.embedder)
        self._folder = settings.folder
        self._lock = threading.Lock()
        self._failed: dict[str, str] = {}  # the stamp of each, so that it is not tried for every question
        self._token = secrets.token_hex(4)
        if settings.docs_path:
            keep_private(self._path())

    def search(self, query: str, limit: int, containing: str = "", *, quiet: bool = False) -> list[Passage]:
        """Bring the index up to date, and search it."""
        with self._lock:
            if self._settings.docs_path:
                self._update(quiet)
            with _progress("Embedding", "passages", quiet) as bar:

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
        """Whatever decides which passages there are is part of the name, so two agents never undo each other's work."""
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
        sources = _sources.find(settings.docs_path, settings.custom_text_types, settings.recursive)
        known = self._store.sources()
        if gone := known.keys() - {source.name for source in sources}:
            self._write(dict.fromkeys(gone))
        stale = [
            each for each in sources if self._stamp(each) not in (known.get(each.name), self._failed.get(each.name))
        ]
        changes: dict[str, tuple[Texts, str] | None] = {}
        waiting = 0
        for source in _progress("Indexing", "files", quiet, stale):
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
        """Nothing tells whether a page or a user's function has changed, so each agent reads those once afresh."""
        settings = self._settings
        is_custom = settings.model_fields_set & {"custom_text_split_function", "custom_token_count_function"}
        encodings = settings.encodings if "encodings" in settings.model_fields_set else ""
        return f"{_READER} {source.version} {encodings} {self._token if is_custom or source.version is None else ''}"

    def _read(self, source: Source) -> Texts | None:
        try:
            data, kind = source.load()
            pages = _documents.read(data, kind, self._settings.encodings)
        except Exception as error:  # each format's library has errors of its own, and lets others through
            self._failed[source.name] = self._stamp(source)
            _sources.skip(source.name, redact(getattr(error, "strerror", None) or str(error) or repr(error)))
            return None
        if self._settings.custom_text_split_function is None:  # one of the user's may parse the file as it was written
            pages = [(page, unescaped(whole, kind)) for page, whole in pages]
        return [(text, {"page": page} if page else {}) for page, whole in pages for text in self._split(redact(whole))]

    def _split(self, text: str) -> list[str]:
        settings = self._settings
        if settings.custom_text_split_function is None:
            return _chunks.split(text, settings.chunk_token_size, settings.count)
        given = settings.custom_text_split_function(text)
        pieces = list(given or ())
        if isinstance(given, str | None) or not all(isinstance(piece, str) for piece in pieces):
            raise ConfigError("custom_text_split_function must return a list of strings.")
        return [piece for piece in pieces if piece.strip()]

    def _write(self, changes: dict[str, tuple[Texts, str] | None]) -> None:
        if not changes:  # so that an index which is up to date may be read-only
            return
        with self._store.together():
            for name, change in changes.items():
                if change is None:
                    self._store.remove(name)
                else:
                    self._store.replace(name, change[0], stamp=change[1])


def _progress(task: str, unit: str, quiet: bool, items: list[Source] | None = None) -> "tqdm[Any]":
    return tqdm(items, desc=task, unit=f" {unit}", delay=_QUIET_SECONDS, disable=quiet)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
