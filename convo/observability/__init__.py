"""Logs, traces and metrics, all made from the events that chats give. Message text is left out unless asked for."""

from convo.observability._observer import log_json
from convo.observability._telemetry import instrument_opentelemetry

__all__ = ["instrument_opentelemetry", "log_json"]
