"""`convo chat`."""

from pathlib import Path
from typing import Any

import click

from convo.cli._team_options import team_options
from convo.cli._terminal import plain_errors


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--continue",
    "-c",
    "go_on",
    metavar="[NAME]",
    is_flag=False,
    flag_value="",
    help="Go on with the last chat or run, or the one named. Its options are kept, unless given again.",
)
@team_options
def chat(files: tuple[Path, ...], go_on: str | None, **options: Any) -> None:
    """Talk with a team that runs code on your files. Each FILE is copied to the code, and described to the model."""
    with plain_errors():
        from convo.cli._chat_session import hold_chat

        hold_chat(files, go_on, {option: value for option, value in options.items() if value is not None})
