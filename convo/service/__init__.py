"""Serve a team over HTTP: chats, background runs, an OpenAI-compatible endpoint and a web page."""

from convo.runtime._imports import require

for _module in ("fastapi", "prometheus_client"):
    require(_module, extra="service", purpose="Serving a team")

from convo.service._app import create_app  # noqa: E402

__all__ = ["create_app"]
