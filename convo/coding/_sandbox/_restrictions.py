"""What a process gives up before it runs code: capabilities, files (Landlock) and system calls (seccomp).

The constants are those of the kernel's `landlock.h`, `seccomp.h` and system call tables. They are used directly, since
the `landlock` package cannot confine signals, and `pyseccomp` needs a library that a bare machine may lack.
"""

import ctypes
import errno
import os
import socket
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

OLDEST_LANDLOCK = 6  # Linux 6.12, the first that confines signals
LANDLOCK_WITH_SOCKET_FILES = 9  # Linux 7.1, the first that confines connections to socket files
PROCESSORS = ("x86_64", "aarch64")

# For each of PROCESSORS. None where it has no such call.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "bpf": (321, 280), "capset": (126, 91), "chmod": (90, None), "chown": (92, None),
    "clone": (56, 220), "clone3": (435, 435), "connect": (42, 203), "fanotify_init": (300, 262), "fchmod": (91, 52),
    "fchmodat": (268, 53), "fchown": (93, 55), "fchownat": (260, 54), "fgetxattr": (193, 10), "flistxattr": (196, 13),
    "fremovexattr": (199, 16), "fsetxattr": (190, 7), "futimesat": (261, None), "getxattr": (191, 8),
    "inotify_init": (253, None), "inotify_init1": (294, 26), "io_uring_setup": (425, 425), "ioctl": (16, 29),
    "ioprio_set": (251, 30), "keyctl": (250, 219), "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444), "landlock_restrict_self": (446, 446), "lchown": (94, None),
    "lgetxattr": (192, 9), "link": (86, None), "linkat": (265, 37), "listxattr": (194, 11), "llistxattr": (195, 12),
    "lremovexattr": (198, 15), "lsetxattr": (189, 6), "mq_open": (240, 180), "mq_unlink": (241, 181),
    "msgctl": (71, 187), "msgget": (68, 186), "msgrcv": (70, 188), "msgsnd": (69, 189), "openat": (257, 56),
    "perf_event_open": (298, 241), "prctl": (157, 167), "prlimit64": (302, 261),
    "removexattr": (197, 14), "request_key": (249, 218), "sched_setaffinity": (203, 122), "sched_setattr": (314, 274),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "seccomp": (317, 277), "semctl": (66, 191),
    "semget": (64, 190), "semop": (65, 193), "semtimedop": (220, 192), "setns": (308, 268), "setpriority": (141, 140),
    "setxattr": (188, 5), "shmat": (30, 196), "shmctl": (31, 195), "shmget": (29, 194), "socket": (41, 198),
    "socketpair": (53, 199), "syslog": (103, 116), "unlink": (87, None), "unlinkat": (263, 35), "unshare": (272, 97),
    "userfaultfd": (323, 282), "utime": (132, None), "utimensat": (280, 88), "utimes": (235, None),
}  # fmt: skip
_AUDIT_ARCHITECTURES = (0xC000003E, 0xC00000B7)
_NEWEST_CALL = 450  # later ones, such as fchmodat2 and setxattrat, are refused, and libraries then use the older ones

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


@cache
def call_numbers() -> dict[str, int]:
    column = PROCESSORS.index(os.uname().machine)
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


def system_call(name: str, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in (call_numbers()[name], *arguments))
    result: int = _libc.syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def give_up_privileges() -> None:
    """Drop every capability for good: no program that runs later gets one back, even as root."""
    system_call("prctl", 38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS
    system_call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


# Landlock

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICE = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2


def landlock_version() -> int:
    """0 if the kernel lacks Landlock, has it turned off, or may not be asked."""
    try:
        return system_call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


def confine_signals() -> None:
    """From now on, this process can signal and inspect only itself and what it starts."""
    # Moving a file between folders is the one right that a set of rules denies without naming it.
    _restrict(_REFER, _SCOPE_SIGNALS, [("/", _REFER)])


def is_code(pid: int) -> bool:
    """Asked after `confine_signals`: whether this process or thread descends from the caller."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return pid > 0 and pid != os.getpid()


def confine_files(readable: Iterable[str], writable: Iterable[str], version: int) -> None:
    """Allow only these files and folders, and put the processes that exist already out of reach."""
    every_right = (_RESOLVE_UNIX << 1 if version >= LANDLOCK_WITH_SOCKET_FILES else _RESOLVE_UNIX) - 1
    rules = [(path, _EXECUTE | _READ_FILE | _READ_DIR) for path in readable]
    rules += [(path, every_right & ~_MAKE_DEVICE) for path in writable]
    _restrict(every_right, _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS, rules)


def _restrict(handled: int, scopes: int, rules: Iterable[tuple[str, int]]) -> None:
    attributes = struct.pack("QQQ", handled, 0, scopes)
    ruleset = system_call("landlock_create_ruleset", attributes, len(attributes), 0)
    for path, rights in rules:
        with suppress(FileNotFoundError, PermissionError):
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            allowed = rights if stat.S_ISDIR(os.fstat(place).st_mode) else rights & _FOR_FILES
            system_call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", allowed, place), 0)
            os.close(place)
    system_call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)


# seccomp. A filter is a list of instructions that looks at a call's number and arguments, and gives a verdict.

_Program = list[bytes]

_ALLOW, _ASK_WARDEN, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_ALL_BITS = 0xFFFFFFFF
_CLONE_NEWUSER = 0x10000000
_SOCKET_TYPE_BITS = 0xF

_REFUSED = {
    # Landlock does not cover extended attributes. Programs are used to file systems that have none.
    errno.ENOTSUP: [name for name in _NUMBERS if name.endswith("xattr")],
    errno.ENOSYS: [
        *("clone3", "io_uring_setup", "futimesat", "utime", "utimes"),  # other ways to do what is checked
        *("inotify_init", "inotify_init1", "fanotify_init"),  # watches name the files of any folder
        *("add_key", "request_key", "keyctl"),  # the user's key rings
        *(name for name in _NUMBERS if name.startswith(("shm", "sem", "msg", "mq_"))),  # shared with other programs
    ],
    errno.EPERM: ["bpf", "ioprio_set", "perf_event_open", "seccomp", "setns", "syslog", "unshare", "userfaultfd"],
}


def filter_calls(program: bytes) -> int:
    """Apply a filter. Returns the descriptor on which its questions to the warden arrive."""
    instructions = ctypes.create_string_buffer(program)
    description = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    new_listener, ignore_signals_once_heard = 1 << 3, 1 << 5
    return system_call("seccomp", 1, new_listener | ignore_signals_once_heard, description)


@cache
def call_filter(warden_calls: tuple[str, ...], *, network: bool, version: int) -> bytes:
    """The filter that refuses what Landlock does not cover, and hands `warden_calls` to the warden."""
    checks = {name: _verdict(_ASK_WARDEN) for name in warden_calls}
    # Shared memory is opened for both reading and writing, which little else is. Other opens need not wait.
    checks["openat"] = [*_if_argument(2, os.O_RDWR, checks["openat"], os.O_ACCMODE), *_verdict(_ALLOW)]
    checks["prlimit64"] = [*_allow_if(0, [0]), *checks["prlimit64"]]  # every program asks about itself as it starts
    checks |= {name: _fail(number) for number, names in _REFUSED.items() for name in names}
    checks |= _socket_checks(network, version)
    checks["clone"] = [*_allow_if(0, [0], _CLONE_NEWUSER), *_fail(errno.EPERM)]
    # Only those of terminals and sockets. Others change a file's flags, and need no right to write it.
    checks["ioctl"] = [*_allow_if(1, (0x5400, 0x8900), 0xFFFFFF00), *_fail(errno.ENOTTY)]
    return b"".join(_dispatch(checks))


def _socket_checks(network: bool, version: int) -> dict[str, _Program]:
    internet = [*_allow_if(0, [socket.AF_INET, socket.AF_INET6]), *_fail(errno.EAFNOSUPPORT)]
    # Netlink lists addresses, and also other programs' sockets. ZeroMQ asks it, and aborts on any other error.
    netlink = [*_allow_if(2, [socket.NETLINK_ROUTE] if network else []), *_fail(errno.EOPNOTSUPP)]
    other_families = [
        *_if_argument(0, socket.AF_NETLINK, netlink),
        *(internet if network else _fail(errno.ENETUNREACH)),
    ]
    # An older Landlock would let code reach any socket file, Docker's included. So there, code either cannot make a
    # Unix socket, or cannot connect. Datagram sockets go too, since they send to a file without connecting.
    streams_only = [*_allow_if(1, [socket.SOCK_STREAM], _SOCKET_TYPE_BITS), *_fail(errno.EACCES)]
    checks = {}
    if version >= LANDLOCK_WITH_SOCKET_FILES:
        single = pair = _verdict(_ALLOW)
    elif network:
        single, pair = _fail(errno.EACCES), streams_only
    else:
        single = pair = streams_only
        checks["connect"] = _fail(errno.EACCES)
    checks["socket"] = [*_if_argument(0, socket.AF_UNIX, single), *other_families]
    checks["socketpair"] = [*_if_argument(0, socket.AF_UNIX, pair), *_fail(errno.EAFNOSUPPORT)]
    return checks


def _dispatch(checks: dict[str, _Program]) -> Iterator[bytes]:
    # A program for another processor, such as a 32-bit one, has other numbers.
    yield _instruction(_LOAD, 4)
    yield _instruction(_JUMP_IF_EQUAL, _AUDIT_ARCHITECTURES[PROCESSORS.index(os.uname().machine)], if_so=1)
    yield from _fail(errno.ENOSYS)
    yield _instruction(_LOAD, 0)
    yield _instruction(_JUMP_IF_ABOVE, _NEWEST_CALL, if_not=1)
    yield from _fail(errno.ENOSYS)
    for name, check in checks.items():
        if name in call_numbers():
            yield _instruction(_JUMP_IF_EQUAL, call_numbers()[name], if_not=len(check))
            yield from check
    yield from _verdict(_ALLOW)


def _if_argument(index: int, value: int, then: _Program, bits: int = _ALL_BITS) -> _Program:
    """Only an argument's low 32 bits are compared, which is all that the kernel reads of those that are checked."""
    load = [_instruction(_LOAD, 16 + 8 * index), _instruction(_AND, bits)]
    return [*load, _instruction(_JUMP_IF_EQUAL, value, if_not=len(then)), *then]


def _allow_if(index: int, values: Iterable[int], bits: int = _ALL_BITS) -> _Program:
    return [step for value in values for step in _if_argument(index, value, _verdict(_ALLOW), bits)]


def _fail(number: int) -> _Program:
    return _verdict(_FAIL | number)


def _verdict(verdict: int) -> _Program:
    return [_instruction(_RETURN, verdict)]


def _instruction(operation: int, value: int, if_so: int = 0, if_not: int = 0) -> bytes:
    """`if_so` and `if_not` are how many instructions a jump skips."""
    return struct.pack("HBBI", operation, if_so, if_not, value)
