"""What sandboxed code sees of the file system, as options for bubblewrap. Whatever is not listed here is absent."""

import os
import site
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

from convo.coding._hidden import hidden_paths, named_paths
from convo.runtime._errors import ExecutorError

SCRATCH_FOLDERS = ("/tmp", "/dev/shm")

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store", "gnu/store")
_SYSTEM_PARTS = frozenset({"bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share"})
# Not all of /etc: it holds passwords and keys, which a program that runs as root could read with no capability.
_SETTINGS = (
    *("passwd", "group", "hosts", "resolv.conf", "nsswitch.conf", "localtime", "os-release", "ld.so.cache"),
    *("alternatives", "fonts", "matplotlibrc", "ssl/certs", "ssl/cert.pem", "ca-certificates"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust", "crypto-policies"),
)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


class _Kind(Enum):
    READ_ONLY = auto()
    WRITABLE = auto()
    SCRATCH = auto()
    HIDDEN = auto()


class _Mount(NamedTuple):
    kind: _Kind
    source: Path | None = None  # resolved


class Layout:
    """The mounts for one start of the sandbox."""

    def __init__(self, python: str, work_dir: Path, env: Mapping[str, str], shared: Sequence[Path] = ()) -> None:
        if work_dir == work_dir.parent:
            raise ExecutorError("The sandbox would hide nothing with / as its work folder. Choose another work_dir.")
        self._work_dir = work_dir
        self._mounts = dict(_system().mounts)
        for folder in _own_folders():
            if _is_an_application_in_usr(folder):
                self._mounts[folder] = _Mount(_Kind.HIDDEN)
        self._mounts.update({folder: _Mount(_Kind.WRITABLE, folder) for folder in (work_dir, *shared)})
        for path, source in _python_paths(python, (*_own_folders(), work_dir)):
            self._show(path, source)
        for name in dict.fromkeys(filter(None, map(env.get, _CERTIFICATE_VARIABLES))):
            path = Path(name)
            if path.is_absolute() and self._around(path).source is None and path.is_file():
                self._mounts[path] = _Mount(_Kind.READ_ONLY, path.resolve())
        for path in self.private_places():
            if self._around(path).source:
                self._mounts[path] = _Mount(_Kind.HIDDEN)
        self._pin_folders()

    def private_places(self) -> dict[Path, Path]:
        """Each place in the sandbox where something private would show now, and its path outside."""
        places = {path: path for path in hidden_paths(self._work_dir)}
        for path in named_paths():
            for place, mount in self._mounts.items():
                if mount.kind is _Kind.READ_ONLY and mount.source and path.is_relative_to(mount.source):
                    places[place / path.relative_to(mount.source)] = path
        return dict(sorted(places.items()))

    def options(self, scratch_options: Sequence[str], opened: ExitStack) -> tuple[list[str], list[int]]:
        """The options, and the descriptors that they refer to."""
        options = ["--proc", "/proc", "--dev", "/dev", *_system().links]
        sealed, descriptors = ["/dev", "/proc", "/"], []  # root needs no capability to write much of /proc/sys
        for place, (kind, source) in sorted(self._mounts.items(), key=lambda item: len(item[0].parts)):
            bind = "--bind" if kind is _Kind.WRITABLE else "--ro-bind"
            if source and source.is_relative_to(self._work_dir):
                descriptors.append(_open_exactly(source, opened))
                options += [f"{bind}-fd", str(descriptors[-1]), str(place)]
            elif source:
                options += [bind, str(source), str(place)]
            elif kind is _Kind.SCRATCH:
                options += [*scratch_options, "--tmpfs", str(place)]
            elif place.is_dir():
                options += ["--tmpfs", str(place)]
                sealed.append(str(place))  # last, since a Python environment may be mounted inside
            else:
                options += [bind, os.devnull, str(place)]
        return [*options, *(word for place in sealed for word in ("--remount-ro", place))], descriptors

    def _around(self, path: Path) -> _Mount:
        """The mount that decides what is at this path."""
        places = (place for place in (path, *path.parents) if place in self._mounts)
        return self._mounts.get(next(places, path), _Mount(_Kind.HIDDEN))

    def _show(self, path: Path, source: Path) -> None:
        if self._around(source).kind is not _Kind.READ_ONLY and source != self._work_dir:
            self._mounts[source] = _Mount(_Kind.READ_ONLY, source)
        # The name that it is known by may go through a link that is not in the sandbox.
        if self._around(path).source is None and path.parts[1] not in _SYSTEM:
            self._mounts[path] = _Mount(_Kind.READ_ONLY, source)

    def _pin_folders(self) -> None:
        """A mount point cannot be renamed. Otherwise code could move a secret's folder to where nobody looks."""
        for place in list(self._mounts):
            for folder in place.parents:
                if self._work_dir in folder.parents and self._around(folder).kind is _Kind.WRITABLE:
                    self._mounts[folder] = _Mount(_Kind.WRITABLE, folder)


def _open_exactly(path: Path, opened: ExitStack) -> int:
    """Code that is still running could swap this path for a link, and so choose what gets mounted."""
    descriptor = os.open(path, os.O_PATH)
    opened.callback(os.close, descriptor)
    if Path(f"/proc/self/fd/{descriptor}").readlink() != path:
        raise OSError(f"{path} has been replaced by a link")
    return descriptor


class _System(NamedTuple):
    mounts: dict[Path, _Mount]
    links: list[str]


@cache
def _system() -> _System:
    system = _System({Path(folder): _Mount(_Kind.SCRATCH) for folder in SCRATCH_FOLDERS}, [])
    for path in (*(Path("/", name) for name in _SYSTEM), *(Path("/etc", name) for name in _SETTINGS)):
        if path.is_symlink() and path.resolve().is_relative_to("/usr"):
            system.links.extend(["--symlink", str(path.resolve()), str(path)])
        elif path.exists():
            system.mounts[path] = _Mount(_Kind.READ_ONLY, path.resolve())
    return system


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
