"""The service on many machines. Redis holds all that is known, and Temporal sees that some worker acts on it."""

from convo.runtime._imports import require

for _library in ("redis", "temporalio"):
    require(_library, extra="cluster", purpose="Serving on many machines")
