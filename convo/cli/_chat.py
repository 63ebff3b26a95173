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
    """Talk with a team that runs code on your files.

    Each FILE is copied to the work folder, and described to the model with your first message. Type /help for the keys
    and commands. A pair of agents that names no executor gets a Jupyter kernel in the sandbox where that works, and an
    assistant with the default system message is told so. Otherwise code runs as for `convo run`.

    A pair's turn ends at the first reply with no code and no tool call. A group's turn ends by the group's own rules,
    or when you are to speak and there is nothing to run. If the model fails before it replies, your message goes back
    to the prompt, and Enter sends it again. A budget counts the whole chat from when it was first given, but not the
    time at the prompt between turns.

    What you type before a question appears never answers it, and is kept for your next message. Of the commands, only
    /exit works at a question. After you answer "a", you are asked again once the team's `limits.max_auto_replies` is
    reached.

    The chat is stored as a run, which `convo runs` lists, shows and deletes. /undo hides a turn from the model and from
    /export, but the journal keeps it. To continue a run of `convo run`, convo copies it to a new name, so that the
    original still replays. What you type is also kept in the file `chat_history` under CONVO_HOME, with known API keys
    hidden.

    NO_COLOR turns colour off. With TERM=dumb, or output that is not a terminal, nothing is redrawn and there is no line
    editing. If input is a pipe, each line is a message or a command, questions are treated as when input is closed, and
    the first turn that fails ends the command with its exit code.
    """
    with plain_errors():
        from convo.cli._chat_session import hold_chat

        hold_chat(files, go_on, {option: value for option, value in options.items() if value is not None})
