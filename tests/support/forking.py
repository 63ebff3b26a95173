"""Real child processes that start quickly, since they come from a server that has done the slow imports once."""

import multiprocessing
import sys

processes = multiprocessing.get_context("forkserver" if sys.platform != "win32" else "spawn")
processes.set_forkserver_preload(
    [
        *("convo.agentchat", "convo.groupchat._pattern_chats", "convo.journal._context", "convo.journal._durable"),
        *("convo.models._http", "convo.models._wrapper", "convo.tools._results", "convo.tools._signature"),
    ]
)
