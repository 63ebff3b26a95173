"""The store behind retrieval, teaching and vector memory: texts, grouped by source, and a search over them.

    store = Store("notes.sqlite")  # or Store(), in memory
    store.add("session 1", "Ada lives in Lisbon.", {"sender": "user"})
    store.search("Where does Ada live?", 3, source="session 1")  # [Passage(...)]

Keyword search uses SQLite's FTS5. Chinese and other scripts without spaces are indexed by each character and each pair.

Threads may share a store, and processes may share its file. Every method blocks, so engine code calls it through
`run_as_step` or `run_blocking`.
"""

import json
import math
import os
import re
import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, TypeVar

from convo.knowledge._database import Database
from convo.runtime._copying import SharedByCopies
from convo.runtime._drive import run_blocking
from convo.runtime._effects import Step
from convo.runtime._gate import perform
from convo.runtime._imports import require
from convo.runtime._limits import convo_home

Metadata = Mapping[str, Any]
# Returns a vector for each text. Vectors are stored under its `name` attribute, or else its qualified name.
Embedder = Callable[[list[str]], Any]

_RANK_OFFSET = 60  # the usual constant of reciprocal rank fusion
_CANDIDATES = 50
_COLUMNS = "id, source, text, metadata"

# Thai, kana, Han and Hangul.
_UNSPACED = "\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U000323af"

_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_MAX_TERMS = 128
_MAX_MATCHES = 10_000  # ranking takes time for each match, so the commonest words are left out
_STOP_WORDS = frozenset(
    """a about am an and any are as at be been but by can could did do does for from had has have he her his how i if
    in into is it its me my of on or our please s she should so t than that the their them then there these they this
    those to us was we were what when where which who whom why will with would you your
    的 了 是 在 和 吗 呢 吧 啊 请 我 你 他 她 它 这 那 什 么 什么 怎 怎么 如何 哪""".split()  # noqa: SIM905
)

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Passage:
    id: int  # grows with each text added, and is never used again
    source: str
    text: str
    metadata: dict[str, Any]
    distance: float | None = None  # from the query: 1 minus the cosine similarity, if the store has an embedder


class Store(SharedByCopies):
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
            db.execute("INSERT OR IGNORE INTO sources VALUES (?, '')", (escape_surrogates(source),))
            return _insert(db, source, text, metadata)

    def replace(self, source: str, texts: Iterable[str | tuple[str, Metadata]], *, stamp: str = "") -> None:
        """Make these the only texts of `source`, all at once. `stamp` says which version of it they came from."""
        pairs = [(each, {}) if isinstance(each, str) else each for each in texts]
        with self._database.writing() as db:
            if pairs != [(old.text, old.metadata) for old in self.passages(source)]:  # unchanged texts keep vectors
                self.remove(source)
                for text, metadata in pairs:
                    _insert(db, source, text, metadata)
            db.execute("INSERT OR REPLACE INTO sources VALUES (?, ?)", (escape_surrogates(source), stamp))

    def remove(self, source: str) -> int:
        """Remove a source, and return how many texts it had."""
        with self._database.writing() as db:
            db.execute("DELETE FROM sources WHERE source = ?", (escape_surrogates(source),))
            return db.execute("DELETE FROM passages WHERE source = ?", (escape_surrogates(source),)).rowcount

    def clear(self) -> None:
        with self._database.writing() as db:
            db.execute("DELETE FROM sources")
            db.execute("DELETE FROM passages")
            self.scrub()

    def scrub(self) -> None:
        """Rebuild the keyword index, which otherwise keeps the words of removed texts in the file for a while."""
        with self._database.writing() as db:
            db.execute("INSERT INTO words (words) VALUES ('rebuild')")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all the changes in the `with` block at once, or none. Do not search inside it."""
        with self._database.writing():
            yield

    def sources(self) -> dict[str, str]:
        """Each source, with its stamp."""
        with self._database.reading() as db:
            return dict(db.execute("SELECT source, stamp FROM sources ORDER BY rowid"))

    def passages(self, source: str | None = None) -> list[Passage]:
        """The texts of one source, or of all, oldest first."""
        condition, values = _sql_condition(source, "")
        with self._database.reading() as db:
            rows = db.execute(f"SELECT {_COLUMNS} FROM passages WHERE {condition or 1} ORDER BY id", values)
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
        query, depth = escape_surrogates(query), max(limit, _CANDIDATES)
        if limit <= 0 or not query.strip():
            return []
        condition, values = _sql_condition(source, containing)
        self.embed_missing()
        vector = self._vectors.embed([query])[0] if self._vectors else None
        with self._database.reading() as db:
            rankings, distances = [_keyword_matches(db, query, depth, condition, values)], None
            if self._vectors and vector is not None:
                allowed = (
                    [n for [n] in db.execute(f"SELECT id FROM passages WHERE {condition}", values)]
                    if condition
                    else None
                )
                distances = self._vectors.distances(db, vector, allowed)
                rankings.append(distances.nearest(depth, max_distance))
            fetch = f"SELECT {_COLUMNS} FROM passages WHERE id = ?"
            return [
                _passage(db.execute(fetch, (number,)).fetchone(), distances.of(number) if distances else None)
                for number in _fuse_rankings(rankings)[:limit]
            ]

    def embed_missing(self, progress: Callable[[int, int], object] | None = None) -> None:
        """Embed new texts now, rather than at the next search, calling `progress(done, total)` on the way."""
        if self._vectors:
            self._vectors.fill(progress)

    def close(self) -> None:
        self._database.close()


def default_folder(folder: str) -> Path:
    return convo_home() / folder


def escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which file names and JSON can hold and SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()


def _insert(db: sqlite3.Connection, source: str, text: str, metadata: Metadata | None) -> int:
    row = escape_surrogates(source), escape_surrogates(text), json.dumps(dict(metadata or {}))
    number = db.execute("INSERT INTO passages (source, text, metadata) VALUES (?, ?, ?)", row).lastrowid
    db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (number, _indexable_text(row[1])))
    return number or 0


def _sql_condition(source: str | None, containing: str) -> tuple[str, list[str]]:
    given = {"source = ?": source, "instr(passages.text, ?)": containing or None}
    used = {clause: escape_surrogates(value) for clause, value in given.items() if value is not None}
    return " AND ".join(used), list(used.values())


def _passage(row: tuple[int, str, str, str], distance: float | None = None) -> Passage:
    return Passage(*row[:3], json.loads(row[3]), distance)


def _fuse_rankings(rankings: list[list[int]]) -> list[int]:
    """Merge rankings of ids by reciprocal rank fusion."""
    scores: defaultdict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, number in enumerate(ranking, 1):
            scores[number] += 1 / (_RANK_OFFSET + rank)
    return sorted(scores, key=scores.__getitem__, reverse=True)


def _indexable_text(text: str) -> str:
    """`text` as FTS5 should see it. NFKC turns full-width letters, and a PDF's ligatures, into plain ones."""
    return _UNSPACED_RUN.sub(_characters_and_pairs, unicodedata.normalize("NFKC", text))


def _keyword_matches(db: sqlite3.Connection, query: str, limit: int, condition: str, values: list[str]) -> list[int]:
    """Return the ids of the best passages by BM25. `condition` is extra SQL with `values` as its parameters, or ""."""
    matches = f"FROM words JOIN passages ON id = words.rowid AND {condition}" if condition else "FROM words"
    matches += " WHERE words MATCH ?"
    counting = f"SELECT count(*) FROM (SELECT 1 {matches} LIMIT {_MAX_MATCHES})"
    counts = {term: db.execute(counting, [*values, term]).fetchone()[0] for term in _query_terms(query)}
    present = sorted(filter(counts.get, counts), key=counts.__getitem__)
    if not present:
        return []
    chosen: list[str] = []
    total = 0
    for term in present:
        total += counts[term]
        if total > _MAX_MATCHES and chosen:
            break
        chosen.append(term)
    ranking = f"SELECT words.rowid {matches} ORDER BY bm25(words), words.rowid LIMIT ?"
    if counts[chosen[0]] == _MAX_MATCHES and len(present) > 1:  # all are common: try requiring them all
        rows = db.execute(ranking, [*values, " AND ".join(present), limit]).fetchall()
        if rows:
            return [number for [number] in rows]
    return [number for [number] in db.execute(ranking, [*values, " OR ".join(chosen), limit])]


def _query_terms(query: str) -> list[str]:
    """Return the query's words, quoted and without punctuation, so that FTS5 reads none of them as syntax."""
    runs = groupby(_indexable_text(query).lower(), key=lambda character: unicodedata.category(character)[0] in "LNM")
    words = list(dict.fromkeys("".join(run) for is_word, run in runs if is_word))
    keywords = [word for word in words if word not in _STOP_WORDS] or words
    if len(keywords) > _MAX_TERMS:  # a long message usually has its question at one end
        keywords = keywords[: _MAX_TERMS // 2] + keywords[-_MAX_TERMS // 2 :]
    return [f'"{word}"' for word in keywords]


def _characters_and_pairs(run: re.Match[str]) -> str:
    return f" {' '.join([*run[0], *map(''.join, pairwise(run[0]))])} "


async def run_as_step(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function(*arguments)` off the event loop, as a step of the journal.

    A store changes between runs, so a resumed run gets the recorded result and does not read or write again. The result
    must be JSON.
    """
    step = Step(None, name, list(arguments), idempotent=True)
    result: T = await perform(step, partial(run_blocking, partial(function, *arguments)))
    return result
