"""An evaluation's folder under CONVO_HOME: what it measures, its latest results, and its cases' work folders."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
from pydantic import TypeAdapter, ValidationError

from convo.coding._files import write_file
from convo.evaluation._results import VERSION, Evaluation
from convo.evaluation._runs import Facts
from convo.journal import RunBusyError
from convo.journal._store import check_name
from convo.runtime._errors import ConfigError, MissingFileError
from convo.runtime._limits import convo_home

_SETUP_FILE = "setup.json"
_RESULTS_FILE = "results.json"
_LONGEST_NAME = 180  # in bytes, which leaves room for what the names of its runs add


class Folder:
    """The folder of the evaluation `name`. It is made by `locked`."""

    def __init__(self, name: str) -> None:
        if len(check_name(name).encode()) > _LONGEST_NAME:
            raise ConfigError(f"An evaluation's name has at most {_LONGEST_NAME} bytes. Choose a shorter one.")
        self.name = name
        self.path = convo_home() / "evals" / name

    @contextmanager
    def locked(self) -> Iterator[None]:
        for each in (convo_home(), self.path.parent, self.path):
            each.mkdir(0o700, parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / "lock", thread_local=False).acquire(blocking=False)
        except filelock.Timeout:
            raise RunBusyError(
                f"The evaluation {self.name!r} is running. Wait for it to end, or choose another name."
            ) from None
        with held:
            yield

    def claim(self, setup: Facts, *, has_replies: bool) -> None:
        """A name stands for one setup, from the first reply on. So a misspelt model can still be mended."""
        path = self.path / _SETUP_FILE
        if has_replies and path.exists() and (change := _change(_read(path), setup)):
            raise ConfigError(
                f"The evaluation {self.name!r} was made {change}, and its answers stay as they are. "
                f"Choose another name, and compare the two with --compare {self.name}"
            )
        _write(path, {"version": VERSION} | setup)

    def save(self, evaluation: Evaluation) -> None:
        _write(self.path / _RESULTS_FILE, evaluation.to_dict())


def load_evaluation(name: str | os.PathLike[str]) -> Evaluation:
    """The latest results of an evaluation. Nothing is run.

    Args:
        name: Its name, or the path of a file that holds what `convo eval --json` printed.

    Raises:
        MissingFileError: If there is neither, or the evaluation has not finished.
        ConfigError: If the file holds something else, or is from a newer release.
    """
    stored = _evaluations_with(_RESULTS_FILE)
    path = stored.get(os.fspath(name)) or Path(name).expanduser()
    if not path.is_file():
        if os.fspath(name) in _evaluations_with(_SETUP_FILE):
            raise MissingFileError(
                f"The evaluation {os.fspath(name)!r} has not finished, so it has no results yet. "
                "If it was stopped, run it again with its cases and this name, and it goes on."
            )
        known = f"These have results: {', '.join(stored)}." if stored else "None under CONVO_HOME has results."
        raise MissingFileError(f"There is no evaluation {os.fspath(name)!r}, and no such file. {known}")
    try:
        return TypeAdapter(Evaluation).validate_python(_read(path))
    except ValidationError:
        raise _not_ours(path) from None


def _evaluations_with(file_name: str) -> dict[str, Path]:
    return {path.parent.name: path for path in sorted((convo_home() / "evals").glob(f"*/{file_name}"))}


def _change(before: Facts, now: Facts) -> str | None:
    if before["team"] != now["team"]:
        if before["team"] and now["team"]:
            return "with another team, or before this one was changed"
        return "with a team, and not the model alone" if before["team"] else "with the model alone"
    for old, new in zip(before["models"], now["models"], strict=False):  # one team has one number of models
        if old["model"] != new["model"]:
            return f"with the model {old['model']}, and not {new['model']}"
        if changed := sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name)):
            return f"with another setting of {' and '.join(changed)}"
    return None


def _read(path: Path) -> Facts:
    try:
        data = json.loads(path.read_bytes())
    except ValueError:
        data = None
    if not isinstance(data, dict) or not isinstance(data.get("version"), int):
        raise _not_ours(path)
    if data["version"] > VERSION:
        raise ConfigError(
            f"{path} has format version {data['version']}, from a newer convo; "
            f"this one reads up to version {VERSION}. Upgrade convo."
        )
    return data


def _not_ours(path: Path) -> ConfigError:
    return ConfigError(f"{path} does not hold an evaluation. Give a name, or a file written by `convo eval --json`.")


def _write(path: Path, data: dict[str, Any]) -> None:
    write_file(json.dumps(data, indent=2).encode() + b"\n", path.resolve())
