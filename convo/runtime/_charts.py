"""The charts that code drew, as a message refers to them.

A message's content stays text. Under `CHARTS` it lists each chart's path and digest, and the image is read only when a
request is sent. So histories and journals hold no images, and a run replays whatever has become of the files.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from convo.runtime._image_formats import image_format
from convo.runtime._limits import MB
from convo.runtime._messages import Chart

MOST_CHARTS = 4
MOST_CHART_BYTES = 3 * MB  # as base64, still below what the strictest vendor takes


def as_chart(path: Path, data: bytes) -> Chart | None:
    """None unless `data` is an image that a model can be sent."""
    if len(data) > MOST_CHART_BYTES or not image_format(data):
        return None
    return Chart(path=str(path), sha256=hashlib.sha256(data).hexdigest())


def image_of(chart: object) -> bytes | None:
    """None if the file has gone or changed. Thanks to the digest, no link that code has made can lead to other data."""
    if isinstance(chart, dict) and isinstance(name := chart.get("path"), str):  # a history can be edited
        with suppress(OSError, ValueError):
            if (path := Path(name)).is_file():
                with open(path, "rb", opener=_open_without_waiting) as file:
                    data = file.read(MOST_CHART_BYTES + 1) or b""
                return data if as_chart(path, data) == chart else None
    return None


def _open_without_waiting(name: str, flags: int) -> int:
    return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))  # code may just have put a FIFO there
