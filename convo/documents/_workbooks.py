"""The sheets of an Excel or OpenDocument workbook.

An error such as #DIV/0! gives an empty cell. A label that is merged down several rows counts for each, and a number
counts once. Formulas with no saved result, or only results of 0, are noticed in .xlsx and .xlsm files.
"""

import json
import os
import signal
import subprocess
import sys

from convo.documents import _workbook_process
from convo.documents._cells import Cell, Row, Sheet, repeated_label, tidied
from convo.documents._formats import is_encrypted_office_file, is_office_file
from convo.documents._refusals import ENCRYPTED, UnreadableError

WORKBOOK_KINDS = ("xlsx", "xlsm", "xlsb", "xls", "ods")

_MOST_SECONDS = 120


class TooManyCellsError(UnreadableError):
    """The caller knows which limit it passed on, and how to raise it."""


def is_workbook(data: bytes) -> bool:
    """By content, since many programs export text under the name of a workbook, and people rename the other way."""
    return is_office_file(data)


def workbook_sheets(data: bytes, max_bytes: int) -> list[Sheet]:
    """Every worksheet. A formula gives the result that was saved with it. `max_bytes` limits the text of the cells."""
    if is_encrypted_office_file(data):
        raise UnreadableError(ENCRYPTED)
    # -P keeps this package's own modules, such as _csv, from standing in for the standard library's.
    command = [sys.executable, "-P", _workbook_process.__file__, str(max_bytes)]
    env = os.environ | {"RUST_BACKTRACE": "0"}  # printing one with no memory left hangs
    try:
        done = subprocess.run(command, input=data, capture_output=True, env=env, timeout=_MOST_SECONDS)
    except subprocess.TimeoutExpired:
        raise UnreadableError(f"it takes over {_MOST_SECONDS} seconds to read") from None
    if done.returncode in (_workbook_process.TOO_LARGE, -signal.SIGABRT):
        raise TooManyCellsError
    if done.returncode == _workbook_process.DAMAGED:
        raise UnreadableError("it is damaged, has a password, or is not a workbook")
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnreadableError(f"the workbook reader failed ({cause or f'exit code {done.returncode}'})")
    sheets: list[Sheet] = []
    for record in map(json.loads, done.stdout.splitlines()):
        if isinstance(record, dict):
            sheets.append(Sheet([], **record))
            continue
        rows, (number, *cells) = sheets[-1].rows, record
        cells = list(map(_cell, cells))
        if (row := Row(number, cells, follows_gap=bool(rows) and rows[-1].line < number - 1)).filled:
            rows.append(row)
    return sheets


def _cell(sent: Cell | list[str]) -> Cell:
    if isinstance(sent, list):  # from a merged cell above
        return repeated_label(tidied(sent[0]))
    return tidied(sent) if isinstance(sent, str) else sent
