"""Server-sent events on the wire."""

import json
from collections.abc import AsyncIterator

from fastapi.responses import StreamingResponse

KEEP_ALIVE = ": still here\n\n"


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, frames: AsyncIterator[str], status_code: int = 200) -> None:
        super().__init__(frames, status_code, {"Cache-Control": "no-store", "X-Accel-Buffering": "no"})


def frame(data: str, number: int | None = None) -> str:
    """`data` is one line. With a number, it is one of a run's events."""
    heading = "" if number is None else f"id: {number}\nevent: {json.loads(data)['type']}\n"
    return f"{heading}data: {data}\n\n"
