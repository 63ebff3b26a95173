"""The documents that a `docs_path` stands for."""

import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from convo.coding._hidden import hidden_paths
from convo.knowledge._documents import USUAL_KINDS, kind_of, within_limit
from convo.knowledge._store import storable
from convo.runtime._errors import MissingFileError

Place = Path | str  # an absolute path, or a URL

_NOT_ENTERED = ("__pycache__", "node_modules", "site-packages")
_KIND_BY_MEDIA_TYPE = {"text/html": "html", "text/csv": "csv", "application/pdf": "pdf"}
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
    sources = [_page(place) for place in places if isinstance(place, str)]
    for file in dict.fromkeys(file for path in paths for file in _files(path, kinds, recursive)):
        name = storable((file.relative_to(top) if top else file).as_posix())
        try:
            status = file.stat()
        except OSError as error:
            skip(name, error.strerror)
        else:
            version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            sources.append(Source(name, version, partial(_load_file, file)))
    return sources


def skip(name: str, reason: object) -> None:
    warnings.warn(f"Skipped {name}: {str(reason).rstrip('.')}.", stacklevel=1)


def _files(path: Path, kinds: Collection[str], recursive: bool) -> Iterator[Path]:
    if not path.is_dir():
        yield from [path] if path.exists() else []
        return
    private = set(hidden_paths(path))  # passages go to a model, and a config list is no document
    for top, folders, names in os.walk(path, onerror=lambda error: skip(error.filename, error.strerror)):
        folder = Path(top)
        entered = (name for name in folders if recursive and not name.startswith(".") and name not in _NOT_ENTERED)
        folders[:] = sorted(name for name in entered if not _is_among(folder / name, private))
        for name in sorted(names):
            # Word keeps a lock file, whose name starts with ~$, beside an open document.
            if kind_of(name) in kinds and not name.startswith((".", "~$")) and not _is_among(folder / name, private):
                yield folder / name


def _is_among(path: Path, private: set[Path]) -> bool:
    return bool(private) and Path(os.path.realpath(path)) in private


def _load_file(file: Path) -> tuple[bytes, str]:
    if not file.is_file():  # reading a pipe would never end
        raise ValueError("it is not a regular file")
    within_limit([file.stat().st_size])
    return file.read_bytes(), kind_of(file.name)


def _page(url: str) -> Source:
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
