"""`load_team`, and the description of a team that it gives."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from convo.models._choice import ModelChoice
from convo.models._config_text import read_text
from convo.runtime._drive import run_async, run_sync
from convo.runtime._errors import ConfigError, MissingFileError
from convo.teams._builder import Builder
from convo.teams._document import read_document
from convo.teams._models import given_choice
from convo.teams._schema import TeamSchema
from convo.teams._source import Source
from convo.teams._team import Team

# The wheel has a copy of the repository's configs/.
_PACKAGED_EXAMPLES = Path(__file__).parent / "examples"
_EXAMPLES_IN_A_CLONE = Path(__file__).parents[2] / "configs"

# configs/assistant.yaml says the same, but reading it would import a YAML parser before every first reply.
_DEFAULT_PAIR = {"agents": [{"name": "assistant"}, {"name": "user", "type": "user_proxy"}]}


class TeamFile:
    """A team file that has been read and checked. It holds no agents, and can build them any number of times.

    Get one from `load_team`, which supplies `source`, the parsed file.

    Attributes:
        name: The team's name, or else the file's name without its suffix.
        description: The team's description, or "".
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._schema = source.validated(TeamSchema)
        self.name = self._schema.name or Path(source.name).stem
        self.description = self._schema.description

    def __repr__(self) -> str:
        return f"TeamFile({self._source.name!r})"

    def build(
        self,
        *,
        work_dir: str | os.PathLike[str] | None = None,
        llm_config: Mapping[str, Any] | None = None,
        unattended: bool = False,
    ) -> Team:
        """Make fresh agents, import the file's tools and start its MCP servers.

        Args:
            work_dir: Replaces the executor's folder.
            llm_config: Replaces every model that the file names.
            unattended: If true, no agent asks a person. Code and tools then run without approval, except tools that
                require it.

        Returns:
            The team. Close it, or use it in a `with` statement.

        Raises:
            ConfigError: If a model, a tool or a variable that the file names cannot be used.
            ExecutorError: If code cannot be isolated as the file asks.
        """
        return run_sync(self._builder(work_dir, _choice(llm_config), unattended).build())

    async def a_build(
        self,
        *,
        work_dir: str | os.PathLike[str] | None = None,
        llm_config: Mapping[str, Any] | None = None,
        unattended: bool = False,
    ) -> Team:
        """The async form of `build`."""
        return await run_async(self._builder(work_dir, _choice(llm_config), unattended).build())

    def _builder(
        self, work_dir: str | os.PathLike[str] | None, model: ModelChoice | None, unattended: bool, **overrides: Any
    ) -> Builder:
        return Builder(self._schema, self._source, work_dir=work_dir, model=model, unattended=unattended, **overrides)


def load_team(path: str | os.PathLike[str]) -> TeamFile:
    """Read and check a team file. None of the code that it names is run.

    Args:
        path: The file. It is read as JSON if its name ends in .json, and otherwise as YAML. If there is no such file,
            this may be the name of an example team, such as "data_analysis".

    Returns:
        The checked file, whose `build` makes the team.

    Raises:
        MissingFileError: If there is no such file.
        ConfigError: If the file is invalid. The message names the line.

    Example:
        with load_team("team.yaml").build(llm_config=llm_config, unattended=True) as team:
            print(team.run("What is 17 + 25?").summary)
    """
    file = example_named(path) or Path(path).expanduser()
    if not file.exists():
        examples = ", ".join(example_teams())
        raise MissingFileError(f"There is no team file at {file.absolute()}. The example teams are {examples}.")
    document = read_document(read_text(file), str(file), is_json=file.suffix.lower() == ".json")
    if document is None:
        raise ConfigError(f"{file}, line 1: there is nothing here yet. Start with a list of `agents`.")
    return TeamFile(Source(str(file), file.absolute().parent, document))


def example_teams() -> dict[str, Path]:
    """The files that ship in the package, by their names."""
    folder = _PACKAGED_EXAMPLES if _PACKAGED_EXAMPLES.is_dir() else _EXAMPLES_IN_A_CLONE
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def example_named(path: str | os.PathLike[str]) -> Path | None:
    """The example that `path` names. A file of the user's comes first."""
    return None if Path(path).is_file() else example_teams().get(os.fspath(path))


def default_team() -> TeamFile:
    return TeamFile(Source("the default team", Path.cwd(), _DEFAULT_PAIR))


def _choice(llm_config: Mapping[str, Any] | None) -> ModelChoice | None:
    return None if llm_config is None else given_choice(llm_config)
