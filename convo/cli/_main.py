"""The command group, and how it reports errors. Each command imports what it needs when it runs, so help is quick."""

import sys

import click

from convo.cli._chat import chat
from convo.cli._doctor import doctor
from convo.cli._eval import eval_cases
from convo.cli._exec import INTERRUPTED, Script, exec_script
from convo.cli._init import init
from convo.cli._run import run
from convo.cli._runs import runs
from convo.cli._serve import serve, worker
from convo.cli._terminal import one_line
from convo.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="convo")
def commands() -> None:
    """Agents that solve tasks by talking and running code."""


commands.add_command(chat)
commands.add_command(init)
commands.add_command(run)
commands.add_command(runs)
commands.add_command(eval_cases)
commands.add_command(doctor)
commands.add_command(exec_script)
commands.add_command(serve)
commands.add_command(worker)


def main() -> None:
    """Run the `convo` command with `sys.argv`. A mistake is printed as one line, and exits with a non-zero code."""
    try:
        outcome = commands.main(prog_name="convo", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        click.echo(f"convo: {one_line(error.format_message())}", err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("convo: interrupted.", err=True)
        sys.exit(INTERRUPTED)
    if isinstance(outcome, Script):
        outcome.run()
