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

    The guide to team files describes each section. These are the finer rules.

    **Values.** `name` and `description` say what the team is. `${NAME}` reads an environment variable in the text
    fields of `model`, `mcp_servers` and `executor`, and is left alone in prompts. Inside `{...}` or `[...]`, YAML needs
    quotes around it. A value is read as the type that its field takes, so `name: no` is the text "no", and `model:
    3.10` keeps its zero. Values in `context` are read as in JSON. A list of one name can be written as that name, and
    `executor: local`, `selection: random` and `output: models.py:Ticket` are short for the section's `type` or
    `method`. Anchors and `<<` work. Tags, unknown fields and duplicate keys are errors.

    **Agents.** An assistant's default system message is that of `AssistantAgent`. A user proxy with no
    `human_input_mode` asks for as long as there is someone to ask. A tool's file is imported once in a process, so
    teams that are built from it share its globals. An entry of `mcp_servers` takes the arguments of `MCPServer`, with
    `tools` to choose some and `prefix`. Its `idempotent` and `requires_approval` hold for all the chosen tools, and its
    `cwd` starts from the team file's folder.

    **Models.** A list may also be written under `config_list`. A `file` is looked for beside the team file and in the
    current folder. `filter` and settings can go with any form, and a setting applies to every entry. With no model
    named, they adjust the team's models, the default ones, or those of `--config`. The settings are `base_url`,
    `api_type`, `api_key`, `api_version`, `azure_deployment`, `aws_region`, `gcp_project_id`, `gcp_region`,
    `default_headers`, `tags`, `price`, `timeout`, `max_retries`, `cache_seed`, `stream`, `send_names`, `send_images`,
    `system_role`, `alternate_roles`, `split_reasoning`, `compact_prompt`, `temperature`, `top_p`, `max_tokens`, `seed`,
    `stop`, `reasoning_effort`, `thinking`, `cache_control` and `response_format`. Any other field of a request goes in
    `extra_body`. `auto` selection asks the team's model, or the first assistant's if the team names none.

    **The executor.** `work_dir` is relative to the current folder. `type: local` accepts that code runs on this machine
    even with nobody to approve it. With `docker` or `jupyter`, the team's user proxies share one container or kernel
    until the team is closed. If `network: false` or `memory_limit` cannot be applied, building the team is an error. So
    is `sandbox: true` where the sandbox does not work. Without `sandbox`, the kernel then has no isolation: convo
    warns, asks before each block, stops if there is nobody to ask, and refuses any `human_input_mode` but `always`. To
    accept such a kernel, write `sandbox: false`, set `AUTOGEN_USE_DOCKER=0`, or pass `--yes`.

    **Handoffs.** A `when` is offered to the model as a tool, with the condition as its description. An `if` is also
    tested after a tool's result, and the first that holds takes the turn away. A tool can hand over too, by returning a
    `ReplyResult` with an `AgentNameTarget`. `after_work` is one target, or a list whose first item that holds is taken;
    an item is a target, or has `to` with `if` or `available`. A reply that merely ends with TERMINATE goes on to
    `after_work`, and `limits.max_rounds` counts tool calls and results too.

    When the chat goes to `user`, a person is asked as `human_input_mode` says, and any code in the reply runs. The
    answer or the result goes back to that assistant. With neither, the task ends with the `stop_reason` "no_reply". A
    user proxy that asks before tools run does not ask about a call that only hands over.

    Loading refuses a target that is not in the team, and a handoff to the agent itself. It also refuses `if` handoffs
    that form a circle with the starting context, or with one and the same test. Any other circle in which nobody
    replies is an error when the chat gets there.

    **Expressions and templates.** An expression may have `${name}`, which here is never an environment variable, and
    numbers, quoted text, `true`, `false`, `null`, `len()`, comparisons, brackets, `and`, `or` and `not`. It is parsed,
    and never run as Python. A `system_template` is filled before each reply; write `{{` and `}}` for braces. Braces in
    a `system_message`, or in a value, are only text. If a tool will set a variable that these name, give it a starting
    value such as `null`.

    **Output.** A `type` is the import path of any type that pydantic can check. A `schema` may have `type`, `enum`,
    `anyOf`, `properties`, `required`, `additionalProperties` (true or false), `items`, `minItems`, `maxItems`,
    `minLength`, `maxLength`, `pattern`, `minimum`, `maximum`, `exclusiveMinimum`, `exclusiveMaximum`, `title`,
    `description` and `$schema`. Any other keyword, such as `$ref` or `format`, is an error, since it would go
    unchecked: use `type` for those. Properties that a schema does not list are dropped, unless it has
    `additionalProperties`.

    **On the command line.** `--work-dir`, `--executor` and each budget option replace the file's value. `image` and
    `sandbox` are ignored if they do not suit `--executor`, but limits never are. `in_doubt` is by default
    CONVO_IN_DOUBT, or else "stop". It applies to the commands; in Python, give it to `convo.durable`.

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
                require it, and "manual" selection becomes "auto". `--yes` does the same.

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
        """The async form of `build`, as in `async with await team_file.a_build() as team`."""
        return await run_async(self._builder(work_dir, _choice(llm_config), unattended).build())

    def _builder(
        self, work_dir: str | os.PathLike[str] | None, model: ModelChoice | None, unattended: bool, **overrides: Any
    ) -> Builder:
        return Builder(self._schema, self._source, work_dir=work_dir, model=model, unattended=unattended, **overrides)


def load_team(path: str | os.PathLike[str]) -> TeamFile:
    """Read and check a team file. None of the code that it names is run.

    A file may be 1 MB with its aliases written out, and 50 levels deep: see `convo.limits.config_bytes` and
    `config_depth`. An error never quotes the line that it names, which may hold a key.

    Args:
        path: The file. It is read as JSON if its name ends in .json, and otherwise as YAML. If there is no such file,
            this may be the name of an example team, such as "data_analysis".

    Returns:
        The checked file, whose `build` makes the team.

    Raises:
        MissingFileError: If there is no such file.
        ConfigError: If the file is invalid. The message names the line.

    Example:
        ```python
        with load_team("team.yaml").build(llm_config=llm_config, unattended=True) as team:
            print(team.run("What is 17 + 25?").summary)
        ```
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
