"""The one store behind retrieval, teaching and vector memory: texts, grouped by source, and a search over them.

    store = Store("notes.sqlite")  # or Store(), in memory
    store.add("session 1", "Ada lives in Lisbon.", {"sender": "user"})
    store.search("Where does Ada live?", 3, source="session 1")  # [Passage(...)]

Threads may share a store, and processes a file. Every method blocks, so engine code calls it through `run_blocking`.
"""

import json
import math
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convo.knowledge import _words
from convo.knowledge._database import Database
from convo.runtime._imports import require
from convo.runtime._limits import convo_home

Metadata = Mapping[str, Any]
# Gives a vector for each text. Its `name` attribute, or else its own name, tells it from other embedders.
Embedder = Callable[[list[str]], Any]

_RANK_OFFSET = 60  # the usual constant of reciprocal rank fusion
_CANDIDATES = 50
_COLUMNS = "id, source, text, metadata"


@dataclass(frozen=True, slots=True)
class Passage:
    id: int  # grows with each text added, and is never used again
    source: str
    text: str
    metadata: dict[str, Any]
    distance: float | None = None  # from the query: 1 less the cosine, if the store has an embedder


class Store:
    """Searches by keyword; with an `embedder`, by meaning too. A newer or damaged file raises `StoreError`."""

    def __init__(self, path: str | os.PathLike[str] | None = None, *, embedder: Embedder | None = None) -> None:
        if embedder is not None:
            require("numpy", extra="rag", purpose="Search by meaning")
        self.path = None if path is None else Path(path).expanduser().absolute()
        self._database = Database(self.path)
        self._vectors = None
        if embedder is not None:
            from convo.knowledge._vectors import Vectors

            self._vectors = Vectors(self._database, embedder)

    def __len__(self) -> int:
        with self._database.reading() as db:
            return int(db.execute("SELECT count(*) FROM passages").fetchone()[0])

    def add(self, source: str, text: str, metadata: Metadata | None = None) -> int:
        """Add a text to those of `source`, and return its id. Metadata is JSON, and is not searched."""
        with self._database.writing() as db:
            db.execute("INSERT OR IGNORE INTO sources VALUES (?, '')", (storable(source),))
            return _insert(db, source, text, metadata)

    def replace(self, source: str, texts: Iterable[str | tuple[str, Metadata]], *, stamp: str = "") -> None:
        """Make these the only texts of `source`, all at once. `stamp` says which version of it they came from."""
        pairs = [(each, {}) if isinstance(each, str) else each for each in texts]
        with self._database.writing() as db:
            if pairs != [(old.text, old.metadata) for old in self.passages(source)]:  # or their vectors would be lost
                self.remove(source)
                for text, metadata in pairs:
                    _insert(db, source, text, metadata)
            db.execute("INSERT OR REPLACE INTO sources VALUES (?, ?)", (storable(source), stamp))

    def remove(self, source: str) -> int:
        """Remove a source, and return how many texts it had."""
        with self._database.writing() as db:
            db.execute("DELETE FROM sources WHERE source = ?", (storable(source),))
            return db.execute("DELETE FROM passages WHERE source = ?", (storable(source),)).rowcount

    def clear(self) -> None:
        with self._database.writing() as db:
            db.execute("DELETE FROM sources")
            db.execute("DELETE FROM passages")
            self.scrub()

    def scrub(self) -> None:
        """Erase the words of removed texts, which otherwise linger in the file, unseen, until the index merges."""
        with self._database.writing() as db:
            db.execute("INSERT INTO words (words) VALUES ('rebuild')")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Make the changes inside all happen or none, and wait for the disk once. Do not search inside."""
        with self._database.writing():
            yield

    def sources(self) -> dict[str, str]:
        """Each source, with its stamp."""
        with self._database.reading() as db:
            return dict(db.execute("SELECT source, stamp FROM sources ORDER BY rowid"))

    def passages(self, source: str | None = None) -> list[Passage]:
        """The texts of one source, or of all, oldest first."""
        among, values = _condition(source, "")
        with self._database.reading() as db:
            rows = db.execute(f"SELECT {_COLUMNS} FROM passages WHERE {among or 1} ORDER BY id", values)
            return [_passage(row) for row in rows]

    def search(
        self,
        query: str,
        limit: int = 10,
        *,
        source: str | None = None,
        containing: str = "",
        max_distance: float = math.inf,
    ) -> list[Passage]:
        """The best passages first, optionally only those of one `source` or `containing` some exact text.

        A passage is found if it shares a word with the query, or if its vector is nearer than `max_distance`.
        """
        query, depth = storable(query), max(limit, _CANDIDATES)
        if limit <= 0 or not query.strip():
            return []
        among, values = _condition(source, containing)
        self.embed_missing()
        vector = self._vectors.embed([query])[0] if self._vectors else None
        with self._database.reading() as db:
            rankings, distances = [_words.best_matches(db, query, depth, among, values)], None
            if self._vectors and vector is not None:
                allowed = [n for [n] in db.execute(f"SELECT id FROM passages WHERE {among}", values)] if among else None
                distances = self._vectors.distances(db, vector, allowed)
                rankings.append(distances.nearest(depth, max_distance))
            fetch = f"SELECT {_COLUMNS} FROM passages WHERE id = ?"
            return [
                _passage(db.execute(fetch, (number,)).fetchone(), distances.of(number) if distances else None)
                for number in _merged(rankings)[:limit]
            ]

    def embed_missing(self, progress: Callable[[int, int], object] | None = None) -> None:
        """Embed new texts now, rather than at the next search, calling `progress(done, total)` on the way."""
        if self._vectors:
            self._vectors.fill(progress)

    def close(self) -> None:
        self._database.close()


def under_home(folder: str) -> Path:
    return convo_home() / folder


def storable(text: str) -> str:
    """SQLite refuses lone surrogates, which file names and JSON can both hold."""
    return text.encode(errors="backslashreplace").decode()


def _insert(db: sqlite3.Connection, source: str, text: str, metadata: Metadata | None) -> int:
    row = storable(source), storable(text), json.dumps(dict(metadata or {}))
    number = db.execute("INSERT INTO passages (source, text, metadata) VALUES (?, ?, ?)", row).lastrowid
    db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (number, _words.indexed(row[1])))
    return number or 0


def _condition(source: str | None, containing: str) -> tuple[str, list[str]]:
    given = {"source = ?": source, "instr(passages.text, ?)": containing or None}
    used = {clause: storable(value) for clause, value in given.items() if value is not None}
    return " AND ".join(used), list(used.values())


def _passage(row: tuple[int, str, str, str], distance: float | None = None) -> Passage:
    return Passage(*row[:3], json.loads(row[3]), distance)


def _merged(rankings: list[list[int]]) -> list[int]:
    scores: defaultdict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, number in enumerate(ranking, 1):
            scores[number] += 1 / (_RANK_OFFSET + rank)
    return sorted(scores, key=scores.__getitem__, reverse=True)
