"""The events of a run's models, under AG2's names."""

from convo.events.base_event import BaseEvent
from convo.io._transcript import LiveReply

__all__ = ["StreamEvent"]


class StreamEvent(BaseEvent):
    """`content` is the next piece of the reply of `sender`. These come only if a config entry has `"stream": True`."""

    type = "stream"

    def _show(self) -> None:
        LiveReply().write(self._fields["content"])
