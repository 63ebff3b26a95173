"""The executor that runs code in a sandbox on Linux, and the choice of its back end."""

import hashlib
import os
import pkgutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

from convo.coding._environment import chosen_python, code_environment
from convo.coding._executor import CommandLineExecutor, UserFunction
from convo.coding._hidden import SANDBOX_FOLDER
from convo.coding._memory_limit import DEFAULT_MEMORY_LIMIT, memory_bytes
from convo.coding._output import CodeOutput
from convo.coding._sandbox._layout import layout_for, user_packages
from convo.coding._sandbox._marks import note_sandboxed_code
from convo.coding._sandbox._process import SandboxProcess
from convo.coding._scripts import BlockRefusedError, reserved
from convo.runtime._errors import ConfigError, ExecutorError

# In order of preference: bubblewrap can hide a file inside the work folder, and Landlock cannot.
_BACK_ENDS = {
    "bubblewrap": "convo.coding._sandbox._bubblewrap:BubblewrapProcess",
    "landlock": "convo.coding._sandbox._landlock:LandlockProcess",
}
_READY = "ready-2"  # a new name has layers made again, which keeps their packages
_SET_UP_SECONDS = 60.0
_PLACES_OUTSIDE = ("XDG_", "DBUS_", "TMP", "TEMP", "PYTHONPYCACHEPREFIX", "MPLCONFIGDIR", "IPYTHONDIR", "DISPLAY")

# The user's environment is read-only, so code gets a virtual one that adds to it. This runs in the sandbox.
_MAKE_LAYER = '''
import pathlib, site, sys, venv
layer, ready, *user_packages = sys.argv[1:]
venv.create(layer, symlinks=True)
layer = pathlib.Path(layer)
beneath = "; ".join(f"site.addsitedir({folder!r})" for folder in user_packages + site.getsitepackages())
# Under Landlock, a folder that is out of reach still exists, and pip stops at one that it cannot list.
forget = """for entry in sys.path[:]:
    try: os.close(os.open(entry, os.O_RDONLY))
    except PermissionError: sys.path.remove(entry)
    except OSError: pass"""
for packages in layer.glob("lib/*/site-packages"):
    (packages / "zz-beneath.pth").write_text(f"import os, site, sys; {beneath}; exec({forget!r})")
for name in ("pip", "pip3"):
    (layer / "bin" / name).write_text('#!/bin/sh\\nexec "${0%/*}/python" -m pip "$@"\\n')
    (layer / "bin" / name).chmod(0o755)
(layer.parent / ".gitignore").write_text("*\\n")
(layer / ready).touch()
'''


@dataclass(frozen=True)
class Sandbox:
    """Starts commands in isolation. The program "python" means the given one, with what code has installed."""

    python: str
    network: bool
    memory_limit: int
    tried: type[SandboxProcess] | None = None  # a back end on trial, in place of the chosen one

    def __post_init__(self) -> None:
        if not isinstance(self.network, bool):
            raise ConfigError(f"network must be True or False, not {self.network!r}.")

    def start(
        self,
        command: list[str],
        work_dir: Path,
        given_env: Mapping[str, str],
        output: CodeOutput,
        shared: Sequence[Path] = (),
    ) -> SandboxProcess:
        layer = self._layer(work_dir)
        env = _environment(work_dir, given_env)
        env["VIRTUAL_ENV"] = str(layer)
        env["PATH"] = os.pathsep.join([str(layer / "bin"), str(Path(self.python).parent), env.get("PATH", os.defpath)])
        return self._start(command, work_dir, env, output, shared)

    def check_call(self, arguments: list[str], work_dir: Path, advice: str = "") -> None:
        """Run the user's Python itself, with none of the work folder's modules."""
        output = CodeOutput()
        process = self._start([self.python, "-I", *arguments], work_dir, _environment(work_dir, {}), output, ())
        if process.outcome(_SET_UP_SECONDS):
            raise ExecutorError(f"{self.python} does not work in the sandbox: {output.text().strip()}{advice}")

    def _layer(self, work_dir: Path) -> Path:
        layer = work_dir / SANDBOX_FOLDER / f"python-{hashlib.sha256(os.fsencode(self.python)).hexdigest()[:8]}"
        if not os.path.lexists(layer / _READY):
            with reserved([layer]):
                if not os.path.lexists(layer / _READY):
                    extra = user_packages() if self.python == sys.executable else []
                    advice = f"\nCheck that {layer.parent} can be written, or delete it."
                    self.check_call(["-c", _MAKE_LAYER, str(layer), _READY, *extra], work_dir, advice)
        return layer

    def _start(
        self, command: list[str], work_dir: Path, env: Mapping[str, str], output: CodeOutput, shared: Sequence[Path]
    ) -> SandboxProcess:
        kind = self.tried or back_end()
        layout = layout_for(self.python, work_dir, kind.paths_to_hide(work_dir), env, shared)
        if problem := kind.layout_problem(layout, network=self.network):
            raise ExecutorError(problem)
        note_sandboxed_code(work_dir)
        process = kind(layout, network=self.network, memory_limit=self.memory_limit, output=output)
        try:
            process.start(command, work_dir, env)
        except BaseException:
            process.kill()
            raise
        return process


def _environment(work_dir: Path, given: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in code_environment({}).items() if not name.startswith(_PLACES_OUTSIDE)}
    inherited.pop("HOME", None)  # each back end has a private one
    # Caches outlast the block, or matplotlib would index the fonts every time.
    return {**inherited, "XDG_CACHE_HOME": str(work_dir / SANDBOX_FOLDER / "cache"), **given}


def back_end() -> type[SandboxProcess]:
    """The first back end that really runs code here. Raises `ExecutorError` with what to do if none does."""
    if sys.platform != "linux":
        raise ExecutorError("The sandbox needs Linux. Use Docker here.")
    only = os.environ.get("CONVO_SANDBOX", "").strip().lower()
    if only and only not in _BACK_ENDS:
        raise ConfigError(f"CONVO_SANDBOX must be {' or '.join(_BACK_ENDS)}, not {only!r}.")
    problems = []
    for name in [only] if only else _BACK_ENDS:
        kind: type[SandboxProcess] = pkgutil.resolve_name(_BACK_ENDS[name])
        if (problem := _trial(kind)) is None:
            return kind
        problems.append(f"{kind.name}: {problem}")
    raise ExecutorError("\n".join(["The sandbox cannot start here. Mend one of these, or use Docker.", *problems]))


def sandbox_problem() -> str | None:
    """Why the sandbox cannot be used here and what to do about it, or None. This really starts it, once."""
    try:
        back_end()
    except ExecutorError as error:
        return str(error)
    return None


def folder_problem(work_dir: Path, *, network: bool = True, for_kernel: bool = False) -> str | None:
    """As `sandbox_problem`, for code in this work folder as it is now."""
    try:
        shared = [Path(tempfile.gettempdir(), "convo-kernel")] if for_kernel else []  # as a kernel's sockets are
        kind, folder = back_end(), work_dir.expanduser().resolve()
        layout = layout_for(sys.executable, folder, kind.paths_to_hide(folder), {}, shared)
        return kind.layout_problem(layout, network=network)
    except ExecutorError as error:
        return str(error)


@cache
def _trial(kind: type[SandboxProcess]) -> str | None:
    try:
        with tempfile.TemporaryDirectory(prefix="convo-") as folder:
            sandbox = Sandbox(sys.executable, False, memory_bytes(DEFAULT_MEMORY_LIMIT), kind)
            sandbox.check_call(["-c", "import os, venv; os.chmod('.', 0o700)"], Path(folder).resolve())
    except (ExecutorError, OSError) as error:
        if "bwrap:" not in str(error):
            return str(error) or "It did not start in time."
        return (
            f"{error}\nIt needs unprivileged user namespaces. Allow them (on Ubuntu 24.04 and later, with an "
            "AppArmor profile for bwrap; most containers forbid them)."
        )
    return None


class SandboxCodeExecutor(CommandLineExecutor):
    """Runs code in a sandbox that can write only to the work folder, and sees little else. It needs Linux.

    It uses bubblewrap where that works, and otherwise Landlock, which needs nothing installed.

    bubblewrap must be 0.10 or later, or a build with `--bind-fd`. If neither starts, running code raises
    `ExecutorError` with what to do. Blocks are saved and run as by `LocalCommandLineCodeExecutor`.

    **What code sees.** The work folder is at its usual path, and cannot be `/`. The temporary folder is also `HOME`,
    and is new for each block. Code can read `/usr`, `/bin`, `/lib` and your Python environment; and in `/etc`, user
    names, DNS, certificates, fonts, file types and the time zone. It cannot change the mode, owner or times of a file
    outside its two folders. Its background processes also die with your program, even after SIGKILL.

    **Packages.** Your `pip.conf` is absent, so give a private index as `env={"PIP_INDEX_URL": ...}`. A package that was
    installed with `pip install -e`, or is found through `PYTHONPATH`, imports only if its source is in the work folder.

    **Hidden files.** A subfolder that holds one is a mount point: code cannot rename it, and moves files in or out with
    `shutil.move` or `mv`, not `os.rename`. If hiding would take more than 1,000 mounts, no code runs. Under Landlock,
    such a file that appears while a block runs is taken to be the code's own until someone else changes it. convo
    records that in extended attributes named `user.convo.*`.

    **In your program's own folder,** these guards apply, in Docker too:

    - convo saves no named block over a hidden file, your Python environment or its own source, and follows no link
        there.
    - A module that code wrote never takes the place of an installed one, and no library can import it. Your own
        `import solution` still works.
    - An `OAI_CONFIG_LIST` or `.env` that appears in the current folder while a block runs gets `.example` added to its
        name, with a warning. So does a link named `.cache` or `.convo`. One that a background process writes later does
        not.

    **Under bubblewrap,** the temporary folder is `/tmp`, in memory. `network=False` leaves code a loopback of its own,
    and `/proc` shows the block's processes.

    **Under Landlock,** the temporary folder is `$TMPDIR`, and `/tmp` itself is closed. `network=False` leaves no
    loopback. `/proc` shows only the block's first process to itself, so `ps` fails. Namespaces, `io_uring`, key rings,
    System V IPC, file watches and extended attributes are refused. There are no terminal devices, and 32-bit programs
    do not run. Before Linux 7.1, Landlock cannot keep code from this machine's socket files. There, code cannot connect
    to any Unix socket, which `multiprocessing.Manager` needs, and a sandboxed kernel needs `network=False`.

    Args:
        timeout: The seconds that each block may take.
        virtual_env_context: What `code_utils.create_virtual_env` returns. By default, code uses this program's Python.
        work_dir: Where code is saved and run. It is made if missing.
        functions: Functions that the code can import from `functions_module`.
        functions_module: The name of the module that holds them.
        execution_policies: For each language, whether to run it (True) or only save it (False).
        env: Variables to give the code. This is the way to pass it a secret.
        network: Whether code can use the network, which includes this machine's own ports.
        memory_limit: For a block's processes and temporary files together, in bytes or as in "512m". Past it they are
            killed, with exit code 137 and "Out of memory".

    Example:
        ```python
        executor = SandboxCodeExecutor(work_dir="coding", network=False)
        result = executor.execute_code_blocks([CodeBlock("print(6 * 7)", "python")])
        print(result.output)  # 42
        ```
    """

    isolated: ClassVar[bool] = True

    def __init__(
        self,
        timeout: float = 60,
        virtual_env_context: SimpleNamespace | None = None,
        work_dir: Path | str = Path(),
        functions: Sequence[UserFunction] = (),
        functions_module: str = "functions",
        execution_policies: Mapping[str, bool] | None = None,
        *,
        env: Mapping[str, str] | None = None,
        network: bool = True,
        memory_limit: int | str = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        super().__init__(
            timeout=timeout,
            work_dir=work_dir,
            functions=functions,
            functions_module=functions_module,
            execution_policies=execution_policies,
            env=env,
        )
        self._sandbox = Sandbox(chosen_python(virtual_env_context), network, memory_bytes(memory_limit))
        self._processes: set[SandboxProcess] = set()  # a block's sandbox lasts while it has a background process
        self._make_folders_unless_postponed()

    def _reset_for_copy(self) -> None:
        super()._reset_for_copy()
        self._processes = set()

    def _end_processes(self) -> None:
        """Kill all that its blocks have started, in the background too."""
        for process in self._processes.copy():
            process.kill()

    def _describe_isolation(self) -> str:
        return f"sandbox, isolated by {back_end().name}"

    def _run(self, command: list[str], work_dir: Path, output: CodeOutput) -> int:
        program = command[0] if os.path.lexists(command[0]) else Path(command[0]).name  # /bin/bash may be elsewhere
        try:
            process = self._sandbox.start([program, *command[1:]], work_dir, self._env, output)
            self._processes.add(process)
            process.when_ended(self._processes.discard)
            return process.outcome(self._timeout)
        except (TimeoutError, ConfigError):
            raise
        except (OSError, ValueError) as error:
            raise BlockRefusedError(f"Could not start {program}: {error}") from error
