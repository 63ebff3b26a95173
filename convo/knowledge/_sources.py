"""The documents that a `docs_path` stands for."""

import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from convo.coding._hidden import hidden_paths
from convo.documents._refusals import within_limit
from convo.knowledge._documents import USUAL_KINDS, kind_of
from convo.knowledge._store import storable
from convo.runtime._errors import MissingFileError

Place = Path | str  # an absolute path, or a URL

_NOT_ENTERED = ("__pycache__", "node_modules", "site-packages")
_KIND_BY_MEDIA_TYPE = {"text/html": "html", "text/csv": "csv", "application/json": "json", "application/pdf": "pdf"}
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Source:
    name: str  # what an answer cites
    version: str | None  # changes with the content; None if only reading it would tell
    load: Callable[[], tuple[bytes, str]]  # the content and its kind


def place_of(given: str | os.PathLike[str]) -> Place:
    if isinstance(given, str) and given.lower().startswith(("http://", "https://")):
        return given
    return Path(os.path.abspath(Path(given).expanduser()))  # noqa: PTH100 - resolve() would rename what is a link


def find(places: Sequence[Place], kinds: Collection[str], recursive: bool) -> list[Source]:
    """A file is named by its path from the folder that holds all of `places`, wherever the program was started."""
    paths = [place for place in places if isinstance(place, Path)]
    missing = [str(path) for path in paths if not path.exists()]
    if missing and len(missing) == len(places):
        raise MissingFileError(f"docs_path names {', '.join(missing)}, which does not exist.")
    for name in missing:
        skip(name, "it does not exist")
    folders = [path if path.is_dir() else path.parent for path in paths]
    top = os.path.commonpath(folders) if len({folder.anchor for folder in folders}) == 1 else None
    files: dict[str, Path | os.DirEntry[str]] = {}
    for path in paths:
        name = (path.relative_to(top) if top else path).as_posix()
        if path.is_dir():
            files.update(files_in(path, "" if name == "." else f"{name}/", kinds, recursive))
        elif path.exists():
            files[name] = path
    sources = [web_page(place) for place in places if isinstance(place, str)]
    for name, file in files.items():
        try:
            status = file.stat()
        except OSError as error:
            skip(name, error.strerror)
        else:
            version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            sources.append(Source(storable(name), version, partial(load_file, file)))
    return sources


def files_in(
    folder: Path, prefix: str, kinds: Collection[str], recursive: bool
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The documents in a folder, each with its path from there after `prefix`."""
    private = set(map(str, hidden_paths(folder)))  # passages go to a model, and a config list is no document
    return _walk(str(folder.resolve()), prefix, kinds, recursive, private)


def skip(name: str, reason: object) -> None:
    warnings.warn(f"Skipped {name}: {str(reason).rstrip('.')}.", stacklevel=1)


def _walk(
    folder: str, prefix: str, kinds: Collection[str], recursive: bool, private: set[str]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """This runs before every search, and `Path` would cost several times what the system calls do."""
    try:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: (entry.is_dir(follow_symlinks=False), entry.name))
    except OSError as error:
        skip(prefix or folder, error.strerror)
        return
    for entry in entries:
        real = os.path.realpath(entry) if entry.is_symlink() else entry.path
        if entry.name.startswith((".", "~$")) or real in private:  # ~$ marks the lock of a document open in Word
            continue
        if not entry.is_dir(follow_symlinks=False):
            yield from [(prefix + entry.name, entry)] if kind_of(entry.name) in kinds else []
        elif recursive and entry.name not in _NOT_ENTERED:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", kinds, recursive, private)


def load_file(place: os.PathLike[str]) -> tuple[bytes, str]:
    file = Path(place)
    if not file.is_file():  # reading a pipe would never end
        raise ValueError("it is not a regular file")
    within_limit([file.stat().st_size])
    return file.read_bytes(), kind_of(file.name)


def web_page(url: str) -> Source:
    import hashlib

    from convo.models._endpoint import host_of

    parts = urlsplit(url)  # its user and its query may be secret
    query = f"#{hashlib.sha256(parts.query.encode()).hexdigest()[:8]}" if parts.query else ""
    return Source(f"{parts.scheme}://{host_of(url)}{parts.path}{query}", None, partial(_load_page, url))


def _load_page(url: str) -> tuple[bytes, str]:
    import httpx2

    parts: list[bytes] = []
    with httpx2.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
        if not response.is_success:
            raise ValueError(f"the server answered {response.status_code}")

        def receive() -> Iterator[int]:
            for part in response.iter_bytes():
                parts.append(part)
                yield len(part)

        within_limit(receive())
    kind = kind_of(urlsplit(url).path)
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    return b"".join(parts), _KIND_BY_MEDIA_TYPE.get(media_type, kind if kind in USUAL_KINDS else "txt")
