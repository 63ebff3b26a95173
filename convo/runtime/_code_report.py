"""The message that tells a model how its code ran, in AutoGen's form. Programs and journals depend on its wording."""

import re
from typing import NamedTuple

START = "exitcode: "
SUCCEEDED = f"{START}0 (execution succeeded)"

_OUTPUT_LABEL = "\nCode output: "
_REPORT = re.compile(f"({START}[^\n]*){_OUTPUT_LABEL}(.*)", re.DOTALL)


class CodeReport(NamedTuple):
    status: str  # the first line
    output: str

    @property
    def succeeded(self) -> bool:
        return self.status == SUCCEEDED


def format_report(exit_code: int, output: str) -> str:
    status = SUCCEEDED if exit_code == 0 else f"{START}{exit_code} (execution failed)"
    return f"{status}{_OUTPUT_LABEL}{output}"


def parse_report(text: str) -> CodeReport | None:
    found = _REPORT.match(text)
    return CodeReport(*found.groups()) if found else None


def is_report(text: str) -> bool:
    """Unlike `parse_report`, this also accepts one whose output a program has cut off or relabelled."""
    return text.startswith(START)


def loosely_parsed(text: str) -> CodeReport:
    """For showing anything that `is_report` accepts."""
    status, _, output = text.partition("\n")
    return parse_report(text) or CodeReport(status, output)


def reports_success(text: str) -> bool:
    return text.startswith(SUCCEEDED)
