"""The agent whose `forward` is running. The models and actions that it calls are reported as its own."""

from typing import Any

from convo.runtime._drive import Ambient

acting: Ambient[Any] = Ambient("convo_acting_agent")
