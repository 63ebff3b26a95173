"""What the commands share: notes on stderr, one-line errors, the hint on how to resume a run, and `--model`."""

import os
import shlex
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from convo.runtime._errors import ConvoError
from convo.runtime._secrets import redact

# In a journal's `about`, this key marks a run of `convo run`, and holds the options that it was given.
OPTIONS_KEY = "convo_run"


def one_line(text: object) -> str:
    return " ".join(redact(str(text)).split())


def tell(text: str) -> None:
    """Say something beside the result, on stderr."""
    click.secho(text, err=True, dim=True, color=False if os.environ.get("TERM") == "dumb" else None)


def resume_hint(name: str, about: dict[str, Any]) -> str:
    from convo.teams._chat_log import CHAT_KEY

    if CHAT_KEY in about:
        return f"To go on with it: convo chat --continue {shlex.quote(name)}"
    if OPTIONS_KEY in about:
        return f"To go on with it: convo run --resume {shlex.quote(name)}"
    ways = f"with CONVO_RUN={shlex.quote(name)} or under convo.durable({name!r})"
    program = f"`{shlex.join(about['command'])}` in {about['folder']}" if "command" in about else "its program"
    return f"To go on with it, run {program} again, {ways}."


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show mistakes and warnings as one line each. A fault in convo itself keeps its traceback."""
    # Being told to stop is handled like Ctrl-C, so that running code is cleaned up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"convo: warning: {one_line(message)}")
        try:
            yield
        except (ConvoError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise  # click ends quietly
            raise click.ClickException(str(error)) from None


class ErrorStream:
    """The conversation on stderr, for when stdout is to hold the result alone."""

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        print(*objects, sep=sep, end=end, flush=flush, file=sys.stderr)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        from convo.io import IOConsole

        self.print(prompt, end="", flush=True)
        return IOConsole().input(password=password)


model_option = click.option(
    "--model",
    metavar="VENDOR/NAME",
    help="One model, such as anthropic/claude-sonnet-4-6, with the key in its vendor's usual variable.",
)
