"""Makes what was written to a file survive a power cut."""

import os
import sys
from contextlib import suppress


def sync_to_disk(descriptor: int) -> None:
    """Return once the data written to this open file is on the disk."""
    if sys.platform == "darwin":  # its fsync leaves the data in the drive's own cache
        import fcntl

        with suppress(OSError):  # network file systems do not have this
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    getattr(os, "fdatasync", os.fsync)(descriptor)
