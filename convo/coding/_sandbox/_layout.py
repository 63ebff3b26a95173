"""What sandboxed code may read and write, on either back end. Whatever is not listed here is out of its reach."""

import os
import site
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from convo.coding._hidden import CONVO_FOLDER, named_paths
from convo.runtime._errors import ExecutorError

SCRATCH_FOLDERS = ("/tmp", "/dev/shm")

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store", "gnu/store")
_SYSTEM_PARTS = frozenset({"bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share"})
# Not all of /etc: it holds passwords and keys, which a program that runs as root could read with no capability.
_SETTINGS = (
    *("passwd", "group", "hosts", "resolv.conf", "nsswitch.conf", "localtime", "os-release", "ld.so.cache"),
    *("alternatives", "fonts", "matplotlibrc", "ssl/certs", "ssl/cert.pem", "ca-certificates"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust", "crypto-policies"),
    # Under Landlock a file that is not allowed still exists, and programs that find one of these must read it.
    *("mime.types", "apache2/mime.types", "httpd/conf/mime.types", "ssl/openssl.cnf", "timezone", "debian_version"),
    "python{}.{}".format(*sys.version_info),
)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")

Paths = tuple[Path, ...]


class Access(Enum):
    READ_ONLY = auto()
    WRITABLE = auto()
    SCRATCH = auto()
    HIDDEN = auto()


class Place(NamedTuple):
    access: Access
    source: Path | None = None  # resolved


def layout_for(
    python: str, work_dir: Path, hidden: Iterable[Path], env: Mapping[str, str], shared: Sequence[Path]
) -> "Layout":
    """The layout for a start of the sandbox now. It is the same object for as long as nothing has changed."""
    if work_dir == work_dir.parent:
        raise ExecutorError("The sandbox would hide nothing with / as its work folder. Choose another work_dir.")
    certificates = tuple(filter(None, map(env.get, _CERTIFICATE_VARIABLES)))
    private = tuple(hidden), tuple(named_paths())
    return _remembered_layout(python, work_dir, tuple(shared), certificates, tuple(_own_folders()), *private)


class Layout:
    """The places for a start of the sandbox. Where one lies inside another, the inner one decides."""

    def __init__(
        self,
        python: str,
        work_dir: Path,
        shared: Paths,
        certificates: Iterable[str],
        own_folders: Paths,
        hidden: Paths,
        named: Paths,
    ) -> None:
        self.work_dir = work_dir
        self.shared = shared
        self.applications = list(filter(_is_an_application_in_usr, own_folders))
        self.places = _system().places | dict.fromkeys(self.applications, Place(Access.HIDDEN))
        self.places.update({folder: Place(Access.WRITABLE, folder) for folder in (work_dir, *shared)})
        for path, source in _python_paths(python, (*own_folders, work_dir)):
            self._show(path, source)
        for path in program_parts_in(work_dir):
            self._show(path, path)
        for path in map(Path, certificates):
            if path.is_absolute() and self.around(path).source is None and path.is_file():
                self.places[path] = Place(Access.READ_ONLY, path.resolve())
        for path in self._places_of(hidden, named):
            if self.around(path).source:
                self.places[path] = Place(Access.HIDDEN)

    def private_places(self, hidden: Iterable[Path]) -> dict[Path, Path]:
        """Each place in the sandbox where something private would show now, and its path outside."""
        return self._places_of(hidden, named_paths())

    def _places_of(self, hidden: Iterable[Path], named: Iterable[Path]) -> dict[Path, Path]:
        places = {path: path for path in hidden}
        for path in named:
            for place, (access, source) in self.places.items():
                if access is Access.READ_ONLY and source and path.is_relative_to(source):
                    places[place / path.relative_to(source)] = path
        return dict(sorted(places.items()))

    def around(self, path: Path) -> Place:
        """The place that decides what is at this path."""
        places = (place for place in (path, *path.parents) if place in self.places)
        return self.places.get(next(places, path), Place(Access.HIDDEN))

    def shows(self, location: str) -> bool:
        """False only for an absolute path, or the URL of one, that code cannot read."""
        path = location.removeprefix("file://")
        return not path.startswith("/") or self.around(Path(os.path.realpath(path))).source is not None

    def sources(self, access: Access) -> list[Path]:
        return [place.source for place in self.places.values() if place.access is access and place.source]

    def _show(self, path: Path, source: Path) -> None:
        if self.around(source).access is not Access.READ_ONLY and source != self.work_dir:
            self.places[source] = Place(Access.READ_ONLY, source)
        # The name that it is known by may go through a link that is not in the sandbox.
        if self.around(path).source is None and path.parts[1] not in _SYSTEM:
            self.places[path] = Place(Access.READ_ONLY, source)


_remembered_layout = lru_cache(maxsize=32)(Layout)


def program_parts_in(work_dir: Path) -> list[Path]:
    """The parts of this program's Python and of convo itself that lie in a work folder. Code must not change them."""
    parts = {CONVO_FOLDER, *(source for _, source in _python_paths(sys.executable, [work_dir]))}
    return sorted(part for part in parts if work_dir in part.parents and parts.isdisjoint(part.parents))


class _System(NamedTuple):
    places: dict[Path, Place]
    links: dict[Path, Path]


@cache
def _system() -> _System:
    system = _System({Path(folder): Place(Access.SCRATCH) for folder in SCRATCH_FOLDERS}, {})
    for path in (*(Path("/", name) for name in _SYSTEM), *(Path("/etc", name) for name in _SETTINGS)):
        if path.is_symlink() and path.resolve().is_relative_to("/usr"):
            system.links[path] = path.resolve()
        elif os.access(path, os.R_OK):
            system.places[path] = Place(Access.READ_ONLY, path.resolve())
    return system


def system_links() -> dict[Path, Path]:
    """The links into /usr, such as /bin, and where each leads."""
    return _system().links


def _own_folders() -> list[Path]:
    folders = [Path(sys.path[0]), Path(os.path.expanduser("~")), Path()]  # noqa: PTH111 - that one may raise
    return [folder.resolve() for folder in folders if folder.is_dir()]


def _is_an_application_in_usr(folder: Path) -> bool:
    """Images often keep the program in a place such as /usr/src/app."""
    parts = [part for part in folder.parts[1:] if part != "local"]
    return len(parts) > 1 and parts[0] == "usr" and parts[1] not in _SYSTEM_PARTS


def _python_paths(python: str, own_folders: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    """The parts of a Python environment, each by its name and resolved."""
    for prefix, source in _prefixes(python).items():
        # A prefix may be ~/.local, or the project itself after `python -m venv .`.
        if source.name == ".local" or any(folder.is_relative_to(source) for folder in own_folders):
            parts = (part for part in _PREFIX_PARTS if (source / part).exists())
            yield from ((prefix / part, _resolved_once(source / part)) for part in parts)
        else:
            yield prefix, source


@cache
def _prefixes(python: str) -> dict[Path, Path]:
    """Found without running that Python, and only once, since code may be able to change the links that lead to it."""
    programs = [Path(python)]
    while programs[-1].is_symlink() and programs[-1].exists():
        programs.append(Path(os.path.normpath(programs[-1].parent / programs[-1].readlink())))
    prefixes = [program.parent.parent for program in programs if program.parent.name == "bin"] + programs
    with suppress(OSError):
        for line in (programs[0].parent.parent / "pyvenv.cfg").read_text().splitlines():
            name, _, value = map(str.strip, line.partition("="))
            if name == "home" and Path(value).name == "bin":
                prefixes.append(Path(value).parent)
    if python == sys.executable:
        prefixes += map(Path, (sys.prefix, sys.base_prefix, sys.base_exec_prefix, *user_packages()))
    return {prefix: prefix.resolve() for prefix in prefixes if prefix.exists() and prefix != prefix.parent}


@cache
def _resolved_once(path: Path) -> Path:
    return path.resolve()


def user_packages() -> list[str]:
    """Where `pip install --user` has put packages that this program can import."""
    return [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
