"""Long output, cut in the middle: the start shows what ran, and the end shows how it went."""

from convo.runtime._limits import limits

_NOTE = "\n[... {:,} bytes of output cut here; the limit is convo.limits.output_bytes ...]\n"


class ClippedBuffer:
    """Takes any amount of text in bounded memory, and gives back at most `limits.output_bytes` of it."""

    def __init__(self) -> None:
        self._limit = limits.output_bytes
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    @property
    def overflowed(self) -> bool:
        return self._size > self._limit

    def write(self, text: str) -> None:
        data = text.encode(errors="replace")
        self._size += len(data)
        self._head += data[: self._limit - len(self._head)]
        self._tail += data
        del self._tail[: max(0, len(self._tail) - self._limit)]

    def write_on_new_line(self, text: str) -> None:
        self.write(text if not self._tail or self._tail.endswith(b"\n") else "\n" + text)

    def text(self) -> str:
        if not self.overflowed:
            return self._head.decode()
        # The note counts towards the limit, so that clipping twice cuts once.
        half = max(0, self._limit - len(_NOTE.format(self._size))) // 2
        head = self._head[:half].decode(errors="ignore")  # a cut may fall inside a character
        tail = self._tail[len(self._tail) - half :].decode(errors="ignore")
        return head + _NOTE.format(self._size - len(head.encode()) - len(tail.encode())) + tail


def clip(text: str) -> str:
    buffer = ClippedBuffer()
    buffer.write(text)
    return buffer.text() if buffer.overflowed else text
