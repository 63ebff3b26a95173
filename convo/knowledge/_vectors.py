"""Exact search by cosine distance, over vectors that are kept in SQLite and held in one matrix."""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convo.knowledge._database import Database
from convo.runtime._drive import cancelled
from convo.runtime._errors import Cancelled, ConfigError

Matrix = NDArray[np.float32]

_DTYPE = np.dtype("<f4")
_TEXTS_PER_BATCH = 64
_VECTORS_TO_RECHECK = 3
_SAME_VECTOR_TOLERANCE = 0.02  # hosted models do not repeat themselves exactly
_WITHOUT_VECTOR = (
    "FROM passages WHERE id > ? AND NOT EXISTS (SELECT 1 FROM vectors WHERE passage = id AND embedder = ?)"
)


class Vectors:
    """Vectors are kept under the name of their embedder, so those of two embedders never meet."""

    def __init__(self, database: Database, embedder: Callable[[list[str]], Any]) -> None:
        self._database = database
        self._embedder = embedder
        name = getattr(embedder, "name", None)
        self._name = name if isinstance(name, str) else getattr(embedder, "__qualname__", type(embedder).__qualname__)
        self._filling = threading.Lock()
        self._verified = False
        self._filled_to = 0  # ids only grow
        self._version: tuple[int, int] | None = None
        self._ids = np.empty(0, np.int64)
        self._matrix: Matrix = np.empty((0, 0), _DTYPE)

    def embed(self, texts: list[str]) -> Matrix:
        given = self._embedder(texts)
        try:
            matrix = np.asarray(given, _DTYPE)
        except (TypeError, ValueError):
            matrix = np.empty(0, _DTYPE)
        if matrix.ndim != 2 or len(matrix) != len(texts) or not matrix.size or not np.isfinite(matrix).all():
            raise ConfigError(f"The embedder {self._name} must return one list of numbers, of one length, per text.")
        return np.asarray(matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12), _DTYPE)

    def fill(self, progress: Callable[[int, int], object] | None) -> None:
        """Embed what has no vector yet. Each batch is saved, and none is embedded under the file's lock."""
        with self._filling:
            if not self._verified:
                self._drop_if_changed()
                self._verified = True
            with self._database.reading() as db:
                counting = f"SELECT count(*), (SELECT max(id) FROM passages) {_WITHOUT_VECTOR}"
                total, last = db.execute(counting, (self._filled_to, self._name)).fetchone()
            for done in range(0, total, _TEXTS_PER_BATCH):
                if cancelled():
                    raise Cancelled("This chat was cancelled.")
                self._fill_batch()
                if progress:
                    progress(min(done + _TEXTS_PER_BATCH, total), total)
            self._filled_to = max(self._filled_to, last or 0)

    def distances(self, db: sqlite3.Connection, query: Matrix, among: Sequence[int] | None) -> "Distances":
        self._load(db)
        rows = slice(None) if among is None else np.isin(self._ids, among)
        ids = self._ids[rows]
        if len(ids) and self._matrix.shape[1] != len(query):
            raise ConfigError(f"The embedder {self._name} must return vectors of one length.")
        return Distances(ids, 1 - (self._matrix @ query)[rows] if len(ids) else np.empty(0, _DTYPE))

    def _fill_batch(self) -> None:
        with self._database.reading() as db:
            listing = f"SELECT id, text {_WITHOUT_VECTOR} ORDER BY id LIMIT {_TEXTS_PER_BATCH}"
            batch = db.execute(listing, (self._filled_to, self._name)).fetchall()
        if not batch:
            return
        vectors = self.embed([text for _, text in batch])
        with self._database.writing() as db:
            db.executemany(
                "INSERT OR IGNORE INTO vectors SELECT id, ?, ? FROM passages WHERE id = ?",
                [(self._name, vector.tobytes(), number) for (number, _), vector in zip(batch, vectors, strict=True)],
            )
        self._filled_to = batch[-1][0]

    def _drop_if_changed(self) -> None:
        """A name can stay while the function or the model behind it changes, so a few texts are embedded again."""
        with self._database.reading() as db:
            sampling = "SELECT text, vector FROM vectors JOIN passages ON id = passage WHERE embedder = ? LIMIT ?"
            samples = db.execute(sampling, (self._name, _VECTORS_TO_RECHECK)).fetchall()
        if not samples:
            return
        pairs = zip(self.embed([text for text, _ in samples]), (vector for _, vector in samples), strict=True)
        if any(
            new.nbytes != len(old) or ((new - np.frombuffer(old, _DTYPE)) ** 2).sum() > _SAME_VECTOR_TOLERANCE
            for new, old in pairs
        ):
            with self._database.writing() as db:
                db.execute("DELETE FROM vectors WHERE embedder = ?", (self._name,))

    def _load(self, db: sqlite3.Connection) -> None:
        version = db.execute("PRAGMA data_version").fetchone()[0], db.total_changes
        if version == self._version:
            return
        self._version, self._matrix = None, np.empty((0, 0), _DTYPE)  # freed first, or both would be held at once
        [count] = db.execute("SELECT count(*) FROM vectors WHERE embedder = ?", (self._name,)).fetchone()
        self._ids = np.empty(count, np.int64)
        rows = db.execute("SELECT passage, vector FROM vectors WHERE embedder = ? ORDER BY passage", (self._name,))
        for row, (number, vector) in enumerate(rows):
            if not row:
                self._matrix = np.empty((count, len(vector) // _DTYPE.itemsize), _DTYPE)
            self._ids[row], self._matrix[row] = number, np.frombuffer(vector, _DTYPE)
        self._version = version


class Distances:
    """How far each passage is from one query."""

    def __init__(self, ids: NDArray[np.int64], distances: Matrix) -> None:
        self._ids = ids
        self._distances = distances

    def nearest(self, limit: int, max_distance: float) -> list[int]:
        rows = np.flatnonzero(self._distances < max_distance)
        if len(rows) > limit:
            rows = np.sort(rows[np.argpartition(self._distances[rows], limit)[:limit]])
        return list(map(int, self._ids[rows[np.argsort(self._distances[rows], kind="stable")]]))

    def of(self, number: int) -> float | None:
        row = np.searchsorted(self._ids, number)
        return max(float(self._distances[row]), 0.0) if row < len(self._ids) and self._ids[row] == number else None
