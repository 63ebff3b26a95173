"""`convo init`."""

import re
import shlex
from pathlib import Path

import click

from convo.cli._terminal import plain_errors, tell

_SALES = """\
month,region,amount
2026-01,North,1200
2026-01,South,950
2026-02,North,1430
2026-02,South,1010
2026-03,North,1380
2026-03,South,1620
"""

_CONFIG_LIST = """\
[
  {"model": "%s", "api_key": "${OPENAI_API_KEY}"},
  {"model": "qwen3", "api_type": "ollama"}
]
"""

_IGNORED = """\
# These hold keys and conversations.
.env
OAI_CONFIG_LIST
OAI_CONFIG_LIST.json
.convo/
"""

_NEXT_STEPS = """
Next:
{change_folder}  convo chat --team team.yaml sales.csv

To choose a model, add --model VENDOR/NAME, or copy OAI_CONFIG_LIST.example.json to OAI_CONFIG_LIST and edit it.
`convo doctor` shows what works here."""


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--team", metavar="NAME", default="assistant", show_default=True, help="The example team to start from.")
def init(folder: Path, team: str) -> None:
    """Write a starter project in FOLDER: a team file, some data and a config list. No file is overwritten.

    The files are team.yaml, which is a copy of an example team, a small sales.csv, OAI_CONFIG_LIST.example.json and
    .gitignore. FOLDER is the current folder by default.
    """
    from convo.models._choice import DEFAULT_HOSTED_MODEL
    from convo.teams._file import example_teams

    examples = example_teams()
    if team not in examples:
        raise click.UsageError(f"There is no example team {team!r}. Choose from {', '.join(examples)}.")
    files = {
        "team.yaml": re.sub(rf"--team {team}\b", "--team team.yaml", examples[team].read_text("utf-8")),
        "sales.csv": _SALES,
        "OAI_CONFIG_LIST.example.json": _CONFIG_LIST % DEFAULT_HOSTED_MODEL,
        ".gitignore": _IGNORED,
    }
    with plain_errors():
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            try:
                with (folder / name).open("x", encoding="utf-8") as file:
                    file.write(text)
            except FileExistsError:
                tell(f"Kept {folder / name}, which was there already.")
            else:
                click.echo(f"Wrote {folder / name}")
    click.echo(_NEXT_STEPS.format(change_folder="" if folder.samefile(".") else f"  cd {shlex.quote(str(folder))}\n"))
