"""Cut streamed text at a stop string, without ever letting part of one through."""

from collections.abc import Iterable, Iterator, Sequence


class StopStrings:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self.found = False

    def cut(self, pieces: Iterable[str]) -> Iterator[str]:
        """The text before the first stop string, in pieces that are never empty. Nothing past it is read."""
        held = ""
        for piece in pieces:
            held += piece
            if starts := [held.index(stop) for stop in self._stops if stop in held]:
                self.found = True
                held = held[: min(starts)]
                break
            if safe := self._safe_length(held):
                yield held[:safe]
                held = held[safe:]
        if held:
            yield held

    def _safe_length(self, text: str) -> int:
        """How much of the text cannot be the start of a stop string."""
        for start in range(len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                return start
        return len(text)
