"""The facts and functions that an agent has been taught, stored on disk."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from convo.io._transcript import say
from convo.knowledge._store import Embedder, Passage, Store, default_folder, escape_surrogates
from convo.runtime._secrets import redact

_STORE_FILE = "memories.sqlite"
_FUNCTION_PREFIX = "function:"
_FACT_PREFIX = "fact:"


@dataclass(frozen=True, slots=True)
class Memory:
    """One thing that an agent was taught: a fact, or a function if it has `code`.

    Attributes:
        id: A fact's hash, or a function's name. `Teachability.forget` takes it.
        text: The fact, or what the function does.
        code: The function's Python source, or None for a fact.
    """

    id: str
    text: str
    code: str | None = None


class MemoStore:
    """The file that holds a `Teachability`'s memories, with the methods of AutoGen's class of this name.

    Args:
        verbosity: Kept as an attribute for compatibility. The store itself prints no progress.
        reset: Whether to erase all the memories now.
        path_to_db_dir: The folder of the file. The default is `memories` in convo's home folder.
        embedder: A function from a list of texts to their vectors. Without one, search is by keyword only.

    Raises:
        StoreError: If the file cannot be opened, is damaged, or is in a newer format.
    """

    def __init__(
        self,
        verbosity: int | None = 0,
        reset: bool | None = False,
        path_to_db_dir: str | os.PathLike[str] | None = None,
        *,
        embedder: Embedder | None = None,
    ) -> None:
        self.verbosity = verbosity or 0
        self.path_to_db_dir = Path(path_to_db_dir or default_folder("memories"))
        self._store = Store(self.path_to_db_dir / _STORE_FILE, embedder=embedder)
        if reset:
            self.reset_db()

    def list_memos(self) -> None:
        """Print every memory, oldest first."""
        for memory in self._all():
            say(f"{memory.id}: {memory.text}" + (f"\n{memory.code}" if memory.code else ""))

    def reset_db(self) -> None:
        """Erase every memory."""
        self._store.clear()

    def add_input_output_pair(self, input_text: str, output_text: str) -> None:
        """Store `output_text` as a fact, to be recalled for messages that resemble it or `input_text`."""
        self._save(make_fact(output_text), input_text)

    def get_related_memos(self, query_text: str, n_results: int, threshold: float) -> list[tuple[str, str, float]]:
        """Search the facts.

        Args:
            query_text: The text to match.
            n_results: The most facts to return.
            threshold: With an embedder, a fact that shares no word with the query must be nearer than this squared
                distance, which runs from 0 to 4.

        Returns:
            `(input_text, output_text, distance)` for each fact, best first. Without an embedder each distance is 0.
        """
        found = self._search(query_text, n_results, threshold, _FACT_PREFIX)
        return [(each.metadata["cues"], each.metadata["text"], 2 * (each.distance or 0)) for each in found]

    def _all(self) -> list[Memory]:
        return list(map(_memory, self._store.passages()))

    def _facts_for(self, query: str, limit: int, threshold: float) -> list[Memory]:
        return list(map(_memory, self._search(query, limit, threshold, _FACT_PREFIX)))

    def _functions_for(self, query: str, limit: int, threshold: float) -> list[Memory]:
        """Return up to `limit` functions: those that match `query`, then the newest.

        Unmatched ones are included because a request may share no word with the function that it needs.
        """
        sources = [source for source in self._store.sources() if source.startswith(_FUNCTION_PREFIX)]
        if len(sources) > limit:
            matching = [each.source for each in self._search(query, limit, threshold, _FUNCTION_PREFIX)]
            sources = list(dict.fromkeys([*matching, *reversed(sources)]))[:limit]
        return [_memory(each) for source in sorted(sources) for each in self._store.passages(source)]

    def _search(self, query: str, limit: int, threshold: float, kind: str) -> list[Passage]:
        # AutoGen's threshold is a squared distance between unit vectors, which is twice the cosine distance.
        found = self._store.search(query, 3 * limit, max_distance=threshold / 2)
        return [each for each in found if each.source.startswith(kind)][:limit]

    def _save(self, memory: Memory, cues: str = "") -> None:
        text, cues, code = redact(memory.text), redact(cues), memory.code and redact(memory.code)
        searched = f"{memory.id if code else ''}\n{text}\n{cues}".strip()
        source = (_FUNCTION_PREFIX if code else _FACT_PREFIX) + memory.id
        self._store.replace(source, [(searched, {"text": text, "cues": cues, "code": code})])

    def _update(self, learned: Iterable[tuple[Memory, str]], outdated: Iterable[str]) -> None:
        """Erase the outdated ids and save each memory with its cues, in one transaction."""
        with self._store.transaction():
            self._forget(outdated)
            for memory, cues in learned:
                self._save(memory, cues)

    def _forget(self, ids: Iterable[str]) -> int:
        with self._store.transaction():
            count = sum(self._store.remove(kind + each) for each in ids for kind in (_FACT_PREFIX, _FUNCTION_PREFIX))
            if count:
                self._store.scrub()
        return count


def make_fact(text: str) -> Memory:
    """Make a fact whose id is a hash of its words, so that teaching it twice stores it once."""
    text = redact(escape_surrogates(text.strip()))
    return Memory(hashlib.sha256(" ".join(text.casefold().split()).encode()).hexdigest()[:10], text)


def _memory(passage: Passage) -> Memory:
    return Memory(passage.source.partition(":")[2], passage.metadata["text"], passage.metadata["code"])
