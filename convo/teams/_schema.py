"""The fields of a team file, and the rules between them."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from convo.coding._memory_limit import memory_bytes
from convo.runtime._errors import ConfigError
from convo.teams._handoffs import HandoffSection, RuleSection, Template, check_handoffs, check_variables
from convo.teams._models import ModelSection
from convo.teams._output import OutputSection
from convo.teams._source import AnyCase, Data, Mistake, Name, OneOrMore, Seconds, Section, suggestion

Names = Annotated[list[Name], OneOrMore]


class ToolSection(Section):
    _field_for_word = "function"

    function: Name
    name: Name | None = None
    description: str | None = None
    timeout: Seconds | None = None
    retries: NonNegativeInt | None = None
    idempotent: bool | None = None
    requires_approval: bool | None = None


class ServerSection(Section):
    command: Name | None = None
    args: list[str] = Field(default=[], repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: Name | None = None
    url: Name | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    timeout: Seconds | None = None
    start_timeout: Seconds | None = None
    tools: Names | None = None
    prefix: str = ""
    idempotent: bool = False
    requires_approval: bool = False

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        if not (self.command or self.url):
            raise Mistake("give a command that starts the server, or the url of a running one")
        _forbid_fields(
            self, ("command", "args", "env", "cwd") if self.url else (), "a server with a url cannot have this"
        )
        _forbid_fields(self, ("headers",) if self.command else (), "only a server with a url has this")
        return self


class AgentSection(Section):
    name: Name
    type: Annotated[Literal["assistant", "user_proxy"], AnyCase] = "assistant"
    description: str | None = None
    human_input_mode: Annotated[Literal["always", "terminate", "never"], AnyCase] | None = None
    system_message: str | None = None
    system_template: Template | None = None
    model: ModelSection | None = None
    tools: Annotated[list[ToolSection], OneOrMore] = Field(default=[])
    mcp_servers: Names = Field(default=[])
    handoffs: list[HandoffSection] = Field(default=[])
    after_work: Annotated[list[RuleSection], OneOrMore] = Field(default=[])
    runs_code: bool = True
    last_n_messages: PositiveInt | None = None

    @model_validator(mode="after")
    def _fields_suit_the_type(self) -> Self:
        if self.type == "assistant":
            _forbid_fields(self, ("runs_code", "last_n_messages"), "only an agent with `type: user_proxy` runs code")
            if self.system_template is not None:
                _forbid_fields(self, ("system_message",), "system_template takes the place of this. Keep one of them")
        else:
            _forbid_fields(self, ("handoffs", "after_work"), "a user's reply goes to whoever had the chat. Remove this")
            for_models = ("system_message", "system_template", "model", "tools", "mcp_servers")
            _forbid_fields(self, for_models, "a user proxy has no model. Give this to an assistant")
        return self


class ExecutorSection(Section):
    _field_for_word = "type"

    type: Annotated[Literal["default", "local", "sandbox", "docker", "jupyter"], AnyCase] = "default"
    work_dir: Name = "coding"
    timeout: Annotated[Seconds, Field(ge=1)] | None = None
    env: dict[str, str] = Field(default={}, repr=False)
    image: Name | None = None
    network: bool | None = None  # None leaves it to the builder's `network_by_default`
    memory_limit: Name | None = None
    sandbox: bool | None = None

    @field_validator("memory_limit")
    @classmethod
    def _is_a_size(cls, value: str) -> str:
        try:
            memory_bytes(value)
        except ConfigError:
            raise Mistake("this must be a size such as 512m or 2g, and 16m or more") from None
        return value

    @model_validator(mode="after")
    def _fields_suit_the_type(self) -> Self:
        _forbid_fields(self, ("image",) if self.type != "docker" else (), "only `type: docker` has this")
        _forbid_fields(self, ("sandbox",) if self.type != "jupyter" else (), "only `type: jupyter` has this")
        if self.type == "local" or self.sandbox is False:
            limits = ("memory_limit",) if self.network else ("memory_limit", "network")
            _forbid_fields(self, limits, "only the sandbox and Docker can set this limit")
        return self


class BudgetSection(Section):
    usd: NonNegativeFloat | None = None
    tokens: NonNegativeInt | None = None
    calls: NonNegativeInt | None = None
    seconds: NonNegativeFloat | None = None


class SelectionSection(Section):
    _field_for_word = "method"

    method: Annotated[Literal["auto", "round_robin", "random", "manual"], AnyCase] = "auto"
    transitions: dict[str, Names] | None = None
    must_pass: Name | None = None


class LimitsSection(Section):
    max_turns: PositiveInt | None = None
    max_rounds: PositiveInt = 20
    max_auto_replies: NonNegativeInt = 10


class TeamSchema(Section):
    name: Name | None = None
    description: str = ""
    model: ModelSection | None = None
    agents: list[AgentSection]
    mcp_servers: dict[str, ServerSection] = Field(default={})
    executor: ExecutorSection = Field(default_factory=ExecutorSection)
    selection: SelectionSection = SelectionSection()
    limits: LimitsSection = LimitsSection()
    budget: BudgetSection = BudgetSection()
    in_doubt: Annotated[Literal["stop", "retry", "skip"], AnyCase] | None = None
    context: Annotated[dict[str, Any], Data] = Field(default={}, repr=False)
    output: OutputSection | None = None

    @property
    def has_handoffs(self) -> bool:
        return any(agent.handoffs or agent.after_work for agent in self.agents)

    @property
    def is_group(self) -> bool:
        return len(self.agents) > 2 or "selection" in self.model_fields_set or self.has_handoffs

    @property
    def assistants(self) -> dict[int, AgentSection]:
        """By their positions in `agents`."""
        return {index: agent for index, agent in enumerate(self.agents) if agent.type == "assistant"}

    def names(self, kind: str) -> list[str]:
        return [agent.name for agent in self.agents if agent.type == kind]

    @model_validator(mode="after")
    def _agents_make_a_team(self) -> Self:
        seen = set()
        for index, agent in enumerate(self.agents):
            if agent.name in seen:
                raise Mistake("an earlier agent has this name. Give each its own", "agents", index, "name")
            seen.add(agent.name)
            for position, server in enumerate(agent.mcp_servers):
                _require_known(
                    server, self.mcp_servers, "server in mcp_servers", "agents", index, "mcp_servers", position
                )
        if not self.names("assistant"):
            raise Mistake("a team needs an assistant. Add one, as in `- name: assistant`", "agents")
        if not self.names("user_proxy"):
            raise Mistake("a team needs an agent with `type: user_proxy`, to give the task and run tools", "agents")
        for server in self.mcp_servers:
            if not any(server in agent.mcp_servers for agent in self.agents):
                raise Mistake("no agent uses this server. List it in an assistant's mcp_servers", "mcp_servers", server)
        return self

    @model_validator(mode="after")
    def _handoffs_and_templates_fit(self) -> Self:
        for index, agent in self.assistants.items():
            check_variables(agent.system_template or "", self.context, "agents", index, "system_template")
        if self.has_handoffs:
            _forbid_fields(self, ("selection",), "handoffs and after_work choose this team's speakers. Remove this")
            user, *others = (index for index in range(len(self.agents)) if index not in self.assistants)
            if others:
                raise Mistake("a team with handoffs has one user proxy. Remove this one", "agents", others[0])
            check_handoffs(self.assistants, self.agents[user].name, self.context)
        return self

    @model_validator(mode="after")
    def _selection_names_members(self) -> Self:
        members, graph = [agent.name for agent in self.agents], self.selection.transitions
        for speaker, successors in (graph or {}).items():
            _require_known(speaker, members, "agent", "selection", "transitions", speaker)
            for position, successor in enumerate(successors):
                _require_known(successor, members, "agent", "selection", "transitions", speaker, position)
        if graph is not None and not graph.get(self.names("user_proxy")[0]):
            raise Mistake("say who follows the first user proxy, which gives the task", "selection", "transitions")
        if self.selection.must_pass:
            runners = [agent.name for agent in self.agents if agent.type == "user_proxy" and agent.runs_code]
            _require_known(self.selection.must_pass, runners, "user proxy that runs code", "selection", "must_pass")
        return self

    @model_validator(mode="after")
    def _limits_suit_the_team(self) -> Self:
        if self.is_group:
            _forbid_fields(self.limits, ("max_turns",), "this team is a group, which counts max_rounds", "limits")
        else:
            _forbid_fields(self.limits, ("max_rounds",), "this team is a pair, which counts max_turns", "limits")
        return self


def _forbid_fields(section: Section, fields: Collection[str], problem: str, *path: str) -> None:
    for field in fields:
        if field in section.model_fields_set:
            raise Mistake(problem, *path, field)


def _require_known(name: str, known: Collection[str], what: str, *path: str | int) -> None:
    if name not in known:
        raise Mistake(f"there is no such {what}. {suggestion(name, known)}", *path)
