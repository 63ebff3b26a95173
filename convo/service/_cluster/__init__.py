"""The service on many machines. Redis holds all that is known, and Temporal sees that some worker acts on it.

A run's workflow has the run's id. Its one activity takes the run as far as it can go, replaying the journal first. The
workflow ends when the run ends or needs a person, and an answer starts it again. A worker renews its leases from a
thread, and Redis checks the lease in the same script as every write to the journal, the events, the status and the
session's memory. The commands of a process's runs share round trips, and so Redis's syncs.
"""

from convo.runtime._imports import require

for _library in ("redis", "temporalio"):
    require(_library, extra="cluster", purpose="Serving on many machines")
