"""What a run's own code prints through the `IOStream`."""

from convo.events.base_event import BaseEvent
from convo.io.base import IOStream

__all__ = ["PrintEvent"]


class PrintEvent(BaseEvent):
    """Something in the run printed `objects`, as text, with `sep` and `end`."""

    type = "print"

    def _show(self) -> None:
        fields = self._fields
        IOStream.get_default().print(*fields["objects"], sep=fields["sep"], end=fields["end"], flush=True)
