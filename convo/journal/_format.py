"""The journal's stored form: JSON Lines, with a version in the first line and a running checksum in each.

Every later release must read what this one writes: see docs/durable-runs.md for the records.
"""

import json
import zlib
from collections.abc import Iterable
from typing import Any

from convo.runtime._errors import JournalError
from convo.runtime._secrets import redact

VERSION = 1

Record = dict[str, Any]

_CHECKSUM = b',"crc":"%08x"}\n'
_CHECKSUM_LENGTH = len(_CHECKSUM % 0)


class Codec:
    """Each checksum continues the one before, so that a line which is lost or moved shows too."""

    def __init__(self) -> None:
        self._checksum = 0

    def encode(self, record: Record) -> bytes:
        body = redact(json.dumps(record, separators=(",", ":"), default=str))[:-1].encode()
        self._checksum = zlib.crc32(body, self._checksum)
        return body + _CHECKSUM % self._checksum

    def decode(self, lines: Iterable[bytes], source: str) -> list[Record]:
        """The records in whole lines."""
        records: list[Record] = []
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if number == 1 and isinstance(record, dict) and record.get("version", VERSION) != VERSION:
                raise JournalError(
                    f"{source} has format version {record['version']}, from a newer convo; "
                    f"this one reads version {VERSION}. Upgrade convo."
                )
            self._checksum = zlib.crc32(line[:-_CHECKSUM_LENGTH], self._checksum)
            if record is None or not line.endswith(_CHECKSUM % self._checksum):
                raise JournalError(
                    f"{source} is damaged at line {number}, and has been left as it is. Restore it from a copy; "
                    f"or keep only its first {number - 1} lines, and what came after them will be done again."
                )
            del record["crc"]
            records.append(record)
        return records
