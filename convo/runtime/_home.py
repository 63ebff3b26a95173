"""Where convo keeps what it stores: runs, sessions, indexes and memories."""

import os
from pathlib import Path


def convo_home() -> Path:
    return Path(os.environ.get("CONVO_HOME") or ".convo").expanduser().absolute()
