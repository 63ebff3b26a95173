"""The executor that runs blocks as the cells of one kernel, and turns their output into text and files.

`JupyterCodeExecutor._copy_values({"df": df})` gives the kernel copies of this program's values.
"""

import base64
import keyword
import pickle
import re
import secrets
import sys
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from convo.coding._executor import CANCELLED_EXIT_CODE, CANCELLED_MESSAGE, BuiltInExecutor, UserFunction
from convo.coding._files import make_folder, write_file
from convo.coding._gated import mark_state_lost
from convo.coding._host_guard import guarded
from convo.coding._languages import SHELLS, canonical
from convo.coding._memory_limit import DEFAULT_MEMORY_LIMIT, memory_bytes
from convo.coding._output import CodeOutput
from convo.coding._process import CHECK_SECONDS
from convo.coding._run_context import current_run
from convo.coding._scripts import Script, declared_filename, is_notebook_cell
from convo.coding.base import CodeBlock, IPythonCodeResult
from convo.coding.jupyter._kernel import Kernel, KernelDiedError, Message, helper_call
from convo.coding.jupyter._launchers import DEFAULT_KERNEL, KernelLauncher, LocalLauncher, SandboxLauncher
from convo.coding.jupyter._servers import DockerJupyterServer, JupyterServer
from convo.runtime._chart_files import saved_note
from convo.runtime._drive import cancelled
from convo.runtime._errors import ConfigError, ExecutorError, MisuseError
from convo.runtime._limits import limits, past_limit

_MOST_FILES = 100  # of one run
_IMAGES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/svg+xml": "svg"}
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@B-EG-~]")  # all but moves up, which CodeOutput follows
_BARE_REPR = re.compile(r"<.*>|")

_STATE_LOST = "Variables and imports were lost; files were kept. Define again what you need.\n"
_COPY_PLAIN_DATA = "Pass data, such as a DataFrame, an array, a list or a dict, or save it as a file."


class _Outputs:
    """Turns what a kernel displays into text for the model, and saves images and pages as files."""

    def __init__(self, folder: Path) -> None:
        self.files: list[str] = []
        self._folder = folder

    def show(self, output: CodeOutput, message: Message) -> None:
        match message["msg_type"], message["content"]:
            case "stream", {"text": str(text)}:
                output.write(_without_terminal_codes(text))
            case "error", {"ename": "SystemExit", "evalue": str(status)}:
                if _exit_status(status) is None:
                    output.write_on_new_line(f"{status}\n")
            case "error", {"traceback": list(lines)}:
                output.write_on_new_line(_without_terminal_codes("\n".join(map(str, lines))).lstrip("-\n") + "\n")
            case "execute_result" | "display_data", {"data": dict(forms)}:
                if text := self._describe(forms):
                    output.write_on_new_line(f"{text}\n")

    def _describe(self, forms: dict[str, Any]) -> str:
        text = _without_terminal_codes(str(forms.get("text/markdown") or forms.get("text/plain", "")))
        if kind := next((kind for kind in _IMAGES if kind in forms), None):
            return self._save("Image", _IMAGES[kind], str(forms[kind]))
        if "text/html" in forms and _BARE_REPR.fullmatch(text):  # a table also comes as text, which the model can read
            return self._save("HTML", "html", str(forms["text/html"]))
        return text

    def _save(self, label: str, suffix: str, content: str) -> str:
        if len(self.files) >= _MOST_FILES:
            return f"{label} data not saved: one run saves at most {_MOST_FILES} files."
        path = self._folder / f"{secrets.token_hex(8)}.{suffix}"
        is_text = suffix in ("html", "svg")
        try:
            data = content.encode(errors="replace") if is_text else base64.b64decode(content)
            write_file(data, path)
        except (OSError, ValueError) as error:
            return f"{label} data could not be saved: {error}"
        self.files.append(str(path))
        (run := current_run()).displayed.append(path)
        # Markup from generated code could run scripts in the user's notebook.
        if not is_text and run.drawn_folder not in path.parents:
            _show_in_notebook(data)
        return saved_note(label, path)


def _exit_code(reply: Message) -> int:
    if reply.get("status") == "ok":
        return 0
    status = _exit_status(str(reply.get("evalue"))) if reply.get("ename") == "SystemExit" else None
    return 1 if status is None else status


def _exit_status(argument: str) -> int | None:
    """What `sys.exit` was given, unless that was a message."""
    if re.fullmatch(r"-?[0-9]{1,9}", argument):
        return int(argument)
    return {"": 0, "None": 0, "False": 0, "True": 1}.get(argument)


def _without_terminal_codes(text: str) -> str:
    return _TERMINAL_CODE.sub("", text).replace("\r\n", "\n")


def _show_in_notebook(image: bytes) -> None:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        ipython.display.display(ipython.display.Image(data=image))


def _pickled(values: Mapping[str, object]) -> bytes:
    """Each value is pickled apart, so that an error on either side can name it."""
    pickles = {}
    for name, value in values.items():
        if not name.isidentifier() or keyword.iskeyword(name):
            raise MisuseError(f"{name!r} cannot name a variable. Give a plain name, such as df.")
        try:
            pickles[name] = pickle.dumps(value)
        except Exception as error:
            raise MisuseError(f"{name} cannot be copied to the kernel ({error}). {_COPY_PLAIN_DATA}") from None
        if len(pickles[name]) > limits.attachment_bytes:
            raise past_limit(f"The variable {name}", "attachment_bytes")
    return pickle.dumps(pickles)


class JupyterCodeExecutor(BuiltInExecutor):
    """Runs code in a Jupyter kernel, which starts on first use and keeps its variables.

    **Output.** The value of a cell's last expression is shown, and tracebacks are plain text. `sys.exit(3)` gives exit
    code 3 and keeps the kernel. Images, and HTML that has no text form, are saved, at most 100 a run. When convo itself
    runs in a notebook, PNG, JPEG and GIF images also show there.

    **Shell.** A shell block runs as a script in the work folder. `!command` and `%magic` work too, with no terminal.

    **Stopping.** A timeout, Ctrl-C or a cancelled chat interrupts the cell and kills the processes that it started. A
    cell that goes on for 3 more seconds loses its kernel. A sandboxed kernel is also replaced when a new file to hide
    appears, even one that the code made, such as `.cache`. `stop`, `restart` and the end of a `with` block end the
    kernel. So does the end of your program, even by SIGKILL.

    The kernel gets no secret variables. Except on Windows, it talks over private socket files rather than a port.

    Args:
        jupyter_server: Not needed. A `DockerJupyterServer` puts the kernel in a container. A remote server is refused.
        kernel_name: One of those that `jupyter kernelspec list` shows. A kernel for another language runs only blocks
            in that language.
        timeout: The seconds that each block may take. After that it is interrupted, and variables are kept.
        output_dir: Where plots are saved. By default, the work folder. It is made if missing.
        work_dir: Where code runs.
        sandbox: Whether the kernel runs in the sandbox of `SandboxCodeExecutor`.
        network: Whether sandboxed code can use the network.
        memory_limit: For a sandboxed kernel and its children together. By default "2g".
        functions: Functions that the code can import from `functions_module`.
        functions_module: The name of the module that holds them.
        execution_policies: For each language, whether to run it (True) or only save it (False).
        env: Variables to give the code. This is the way to pass it a secret.

    Example:
        ```python
        with JupyterCodeExecutor(work_dir="coding") as executor:
            executor.execute_code_blocks([CodeBlock("x = 6", "python")])
            print(executor.execute_code_blocks([CodeBlock("x * 7", "python")]).output)  # 42
        ```
    """

    keeps_state: ClassVar[bool] = True

    def __init__(
        self,
        jupyter_server: JupyterServer | None = None,
        kernel_name: str = DEFAULT_KERNEL,
        timeout: float = 60,
        output_dir: Path | str | None = None,
        *,
        work_dir: Path | str = Path(),
        sandbox: bool = False,
        network: bool = True,
        memory_limit: int | str | None = None,
        functions: Sequence[UserFunction] = (),
        functions_module: str = "functions",
        execution_policies: Mapping[str, bool] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            timeout=timeout,
            work_dir=Path(work_dir).absolute(),  # the kernel stays there if this program changes folder
            functions=functions,
            functions_module=functions_module,
            execution_policies=execution_policies,
            env=env,
        )
        self._launcher = _launcher(jupyter_server, kernel_name, sandbox, network, memory_limit)
        self._kernel_name = kernel_name
        self._kernel: Kernel | None = None
        self._run_lock = threading.RLock()
        self._output_dir = Path(work_dir if output_dir is None else output_dir).expanduser()
        self._outputs = _Outputs(self._resolved_output_dir())
        self._make_folders_unless_postponed()
        if jupyter_server:
            jupyter_server._executors.add(self)

    def _resolved_output_dir(self) -> Path:
        """Links inside the work folder stay unresolved, so saving refuses them: isolated code may have made them."""
        folder = self._output_dir.absolute()
        if self.isolated and folder.is_relative_to(self._work_dir) and ".." not in folder.parts:
            return self._work_dir.resolve() / folder.relative_to(self._work_dir)
        return folder.resolve()

    def _reset_for_copy(self) -> None:
        super()._reset_for_copy()
        self._kernel, self._run_lock, self._outputs = None, threading.RLock(), _Outputs(self._resolved_output_dir())

    def _make_folders(self) -> None:
        super()._make_folders()
        try:
            make_folder(self._output_dir)
        except OSError as error:
            raise ConfigError(
                f"Output directory {self._output_dir} does not exist. Making it failed: {error}"
            ) from None

    @property
    def isolated(self) -> bool:
        """Whether the code is kept away from the rest of the machine."""
        return self._launcher.isolated

    @property
    def kernel_name(self) -> str:
        """The kernel's name, as `jupyter kernelspec list` shows it."""
        return self._kernel_name

    @property
    def output_dir(self) -> Path:
        """The folder in which displayed images and pages are saved."""
        return self._output_dir

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> IPythonCodeResult:
        """Run `code_blocks` as cells, in order, up to the first that fails.

        Returns:
            The last exit code (124 after a timeout), the output, and the files of any images and pages displayed.

        Raises:
            ExecutorError: The kernel did not start.
        """
        while not self._run_lock.acquire(timeout=CHECK_SECONDS):
            if cancelled():
                return IPythonCodeResult(CANCELLED_EXIT_CODE, CANCELLED_MESSAGE)
        try:
            self._outputs.files = []
            result = self._execute([self._script(block) for block in code_blocks])
            return IPythonCodeResult(result.exit_code, result.output, self._outputs.files)
        finally:
            self._run_lock.release()

    def restart(self) -> None:
        """Have the next block run in a new kernel."""
        self.stop()

    def stop(self) -> None:
        """Stop the kernel. Another starts if more code is run."""
        if kernel := self._kernel:
            kernel.kill()  # which ends a cell that another thread is waiting for
        with self._run_lock:
            if self._kernel:
                self._kernel.stop()
            self._kernel = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _describe_isolation(self) -> str:
        return f"jupyter, {self._launcher.describe_isolation()}"

    def _check_can_run(self) -> None:
        with self._run_lock:
            self._ready_kernel(self._make_work_dir(), CodeOutput())

    def _copy_values(self, values: Mapping[str, object]) -> None:
        """Define these variables in the kernel, as copies: all of them or none. Nothing is ever unpickled out here.

        Raises:
            MisuseError: A value cannot be pickled, or the kernel lacks its class.
            LimitError: A value is larger than `limits.attachment_bytes`.
            ExecutorError: The kernel did not start, or did not get through the copy.
        """
        if self._launcher.language != "python":
            raise MisuseError(f"Variables can be copied only to a Python kernel, and {self._kernel_name} is not one.")
        data, work_dir = _pickled(values), self._make_work_dir()
        path = work_dir / f".values-{secrets.token_hex(8)}"  # every kind of kernel can read the work folder
        with self._run_lock, guarded(work_dir) if self.isolated else nullcontext():
            earlier = self._kernel
            kernel = self._ready_kernel(work_dir, CodeOutput())
            if earlier not in (None, kernel):
                mark_state_lost(self)
            write_file(data, path)
            try:
                reply = kernel.run(helper_call("load_values", path.name), self._timeout, lambda _: None, silent=True)
            except (KernelDiedError, TimeoutError):
                raise ExecutorError(
                    f"The kernel ran out of memory or time for {', '.join(values)}. Copy less."
                ) from None
            finally:
                path.unlink(missing_ok=True)
        if reply.get("status") != "ok":
            raise MisuseError(f"{_without_terminal_codes(str(reply.get('evalue')))}. {_COPY_PLAIN_DATA}")

    def _script(self, block: CodeBlock) -> Script:
        may_be_mistagged = canonical(block.language) in ("", *SHELLS) and not declared_filename(block.code)
        if may_be_mistagged and self._launcher.language == "python" and is_notebook_cell(block.code):
            block = CodeBlock(block.code, "python")
        return Script.from_block(block, for_kernel=True)

    def _languages(self) -> Collection[str]:
        """Only a Python kernel can be asked to start other programs."""
        return super()._languages() if self._launcher.language == "python" else [self._launcher.language]

    def _runs(self, language: str) -> bool:
        if self._launcher.language == "python":
            return super()._runs(language)
        return language == self._launcher.language

    def _run_script(self, script: Script, work_dir: Path, output: CodeOutput, saved: list[Path]) -> int:
        is_python = self._launcher.language == "python"
        if not self._runs(script.language) or (is_python and script.interpreter[0] != "python"):
            return super()._run_script(script, work_dir, output, saved)
        if script.filename:
            name = self._save(script, work_dir).relative_to(work_dir).as_posix()
            if is_python and (failure := self._run_cell(helper_call("note_saved", name), work_dir, output)):
                return failure
        return self._run_cell(script.code, work_dir, output)

    def _run(self, command: list[str], work_dir: Path, output: CodeOutput) -> int:
        return self._run_cell(helper_call("run_command", command), work_dir, output)

    def _run_cell(self, code: str, work_dir: Path, output: CodeOutput) -> int:
        kernel = self._ready_kernel(work_dir, output)
        try:
            return _exit_code(kernel.run(code, self._timeout, partial(self._outputs.show, output)))
        except KernelDiedError:
            self._report_loss(f"{kernel.log.text()}\nThe kernel died.".lstrip(), output)
            return 1
        except Exception:  # after Ctrl-C nobody reads this output, so the next block reports a loss
            if not (kernel.process.is_alive() or cancelled()):
                self._report_loss("The code ignored an interrupt, so the kernel was stopped.", output)
            raise
        finally:
            kernel.process.cell_ended(output)

    def _ready_kernel(self, work_dir: Path, output: CodeOutput) -> Kernel:
        if self._kernel and not self._kernel.process.is_alive():
            self._report_loss("The kernel had stopped, so this ran in a new one.", output)
        elif self._kernel and not self._kernel.is_up_to_date(work_dir):
            self._report_loss("The work folder or its private files changed, so this ran in a new kernel.", output)
        if self._kernel is None:
            self._kernel = Kernel(self._launcher, work_dir, self._env)
        return self._kernel

    def _report_loss(self, cause: str, output: CodeOutput) -> None:
        self.stop()
        output.write_on_new_line(f"{cause} {_STATE_LOST}")


class EmbeddedIPythonCodeExecutor(JupyterCodeExecutor):
    """AutoGen's name for a `JupyterCodeExecutor` with no server."""


def _launcher(
    server: object, name: str, sandbox: bool, network: bool, memory_limit: int | str | None
) -> KernelLauncher:
    if not isinstance(server, JupyterServer | None):
        raise ConfigError(
            f"jupyter_server cannot be a {type(server).__name__}: convo starts its own kernels, and does not connect "
            "to a remote server. Leave it out, or give a LocalJupyterServer or a DockerJupyterServer."
        )
    if sandbox and isinstance(server, DockerJupyterServer):
        raise ConfigError("A kernel runs in Docker or in the sandbox, not both. Remove sandbox=True or the server.")
    if sandbox:
        limit = memory_bytes(DEFAULT_MEMORY_LIMIT if memory_limit is None else memory_limit)
        return SandboxLauncher(name, network=network, memory_limit=limit)
    if network is not True or memory_limit is not None:
        raise ConfigError("network and memory_limit need sandbox=True. For Docker, give them to DockerJupyterServer.")
    return server._launcher(name) if server else LocalLauncher(name)
