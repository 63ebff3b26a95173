"""What an agent has been taught, on disk."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from convo.io._transcript import say
from convo.knowledge._store import Embedder, Passage, Store, storable, under_home
from convo.runtime._secrets import redact

_FILE = "memories.sqlite"
_FUNCTION = "function:"
_FACT = "fact:"


@dataclass(frozen=True, slots=True)
class Memory:
    """A fact; or, if it has `code`, a function, whose `id` is its name and whose `text` says what it does."""

    id: str
    text: str
    code: str | None = None


class MemoStore:
    """Its public methods are those of AutoGen's class of this name."""

    def __init__(
        self,
        verbosity: int | None = 0,
        reset: bool | None = False,
        path_to_db_dir: str | os.PathLike[str] | None = None,
        *,
        embedder: Embedder | None = None,
    ) -> None:
        self.verbosity = verbosity or 0
        self.path_to_db_dir = Path(path_to_db_dir or under_home("memories"))
        self._store = Store(self.path_to_db_dir / _FILE, embedder=embedder)
        if reset:
            self.reset_db()

    def list_memos(self) -> None:
        for memory in self._all():
            say(f"{memory.id}: {memory.text}" + (f"\n{memory.code}" if memory.code else ""))

    def reset_db(self) -> None:
        self._store.clear()

    def add_input_output_pair(self, input_text: str, output_text: str) -> None:
        """Recall `output_text` for messages that are like `input_text`."""
        self._save(fact(output_text), input_text)

    def get_related_memos(self, query_text: str, n_results: int, threshold: float) -> list[tuple[str, str, float]]:
        """The cue, the text and the distance of each fact that bears on the query."""
        found = self._search(query_text, n_results, threshold, _FACT)
        return [(each.metadata["cues"], each.metadata["text"], 2 * (each.distance or 0)) for each in found]

    def _all(self) -> list[Memory]:
        return list(map(_memory, self._store.passages()))

    def _facts_for(self, query: str, limit: int, threshold: float) -> list[Memory]:
        return list(map(_memory, self._search(query, limit, threshold, _FACT)))

    def _functions_for(self, query: str, limit: int, threshold: float) -> list[Memory]:
        """All of them while they are few, since a request need share no word with the function that it calls for."""
        sources = [source for source in self._store.sources() if source.startswith(_FUNCTION)]
        if len(sources) > limit:
            matching = [each.source for each in self._search(query, limit, threshold, _FUNCTION)]
            sources = list(dict.fromkeys([*matching, *reversed(sources)]))[:limit]
        return [_memory(each) for source in sorted(sources) for each in self._store.passages(source)]

    def _search(self, query: str, limit: int, threshold: float, kind: str) -> list[Passage]:
        # AutoGen's threshold is a squared distance between unit vectors, which is twice the cosine distance.
        found = self._store.search(query, 3 * limit, max_distance=threshold / 2)
        return [each for each in found if each.source.startswith(kind)][:limit]

    def _save(self, memory: Memory, cues: str = "") -> None:
        text, cues, code = redact(memory.text), redact(cues), memory.code and redact(memory.code)
        searched = f"{memory.id if code else ''}\n{text}\n{cues}".strip()
        source = (_FUNCTION if code else _FACT) + memory.id
        self._store.replace(source, [(searched, {"text": text, "cues": cues, "code": code})])

    def _forget(self, ids: Iterable[str]) -> int:
        with self._store.together():
            count = sum(self._store.remove(kind + each) for each in ids for kind in (_FACT, _FUNCTION))
            if count:
                self._store.scrub()
        return count


def fact(text: str) -> Memory:
    """Its id comes from its words, so a fact that is taught twice is kept once."""
    text = redact(storable(text.strip()))
    return Memory(hashlib.sha256(" ".join(text.casefold().split()).encode()).hexdigest()[:10], text)


def _memory(passage: Passage) -> Memory:
    return Memory(passage.source.partition(":")[2], passage.metadata["text"], passage.metadata["code"])
