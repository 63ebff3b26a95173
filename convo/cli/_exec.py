"""`convo exec`."""

import builtins
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import click

INTERRUPTED = 130


class Script(NamedTuple):
    """Runs after click has returned, since click would take some of the script's exceptions for its own."""

    path: str
    arguments: tuple[str, ...]

    def run(self) -> None:
        from convo._alias import alias_autogen

        alias_autogen()
        file = Path(self.path).absolute()
        sys.argv = [self.path, *self.arguments]
        if not sys.flags.safe_path:
            sys.path[0] = str(file.resolve().parent)
        # Not runpy, which puts the old __main__ back while the script's threads and exit handlers may still need it.
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__file__=str(file), __builtins__=builtins, __loader__=SourceFileLoader("__main__", str(file)))
        try:
            exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(main))
        except SystemExit:
            raise
        except BaseException as error:
            from_script = error.__traceback__ and error.__traceback__.tb_next
            sys.excepthook(type(error), error.with_traceback(from_script), from_script)
            sys.exit(INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def exec_script(script: str, args: tuple[str, ...]) -> Script:
    """Run an AutoGen 0.2, AG2 or Lagent SCRIPT on convo, unchanged.

    Its imports of `autogen` and `lagent` lead to convo. Everything after the script's name is passed to it, and the
    exit code is the script's.
    """
    return Script(script, args)
