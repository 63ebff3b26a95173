"""Builds a `Team` from a validated team file: its agents, models, tools, servers, executor and group."""

import copy
import importlib.util
import os
import pkgutil
import sys
import threading
import warnings
import zlib
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, cast

from convo import coding
from convo.agents._assistant import AssistantAgent
from convo.agents._code_runner import can_run
from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.agents._runs import output_form
from convo.agents._stopping import signs_off
from convo.agents._system_message import UpdateSystemMessage
from convo.agents._user_proxy import UserProxyAgent
from convo.coding._config import (
    DEFAULT_TIMEOUT,
    docker_switch,
    executor_from_settings,
    has_sandboxed_kernel,
    named_executor,
    refuse_to_fall_back,
)
from convo.groupchat._group import GroupChat
from convo.groupchat._manager import GroupChatManager
from convo.models._choice import ModelChoice, choose_model
from convo.runtime._code_report import reports_success
from convo.runtime._context import ContextVariables
from convo.runtime._drive import call_method
from convo.runtime._errors import ConfigError, ExecutorError
from convo.runtime._messages import MessageDict, Origin, content_text, copy_plain
from convo.teams._handoffs import pattern_manager
from convo.teams._models import ModelSection, resolve_model
from convo.teams._schema import AgentSection, ExecutorSection, ServerSection, TeamSchema, ToolSection
from convo.teams._source import Source, fill_variables
from convo.teams._team import Team
from convo.tools._mcp import MCPServer
from convo.tools._tool import as_tool

_import_lock = threading.RLock()

_EXECUTOR_NAMES = {"sandbox": "commandline-sandbox", "docker": "commandline-docker", "jupyter": "jupyter"}

_UNSANDBOXED_KERNEL_WARNING = (
    "The sandbox cannot be used here (`convo doctor` says why), so the Jupyter kernel has your rights and no "
    "isolation. To accept that, put `sandbox: false` under the team's executor, or set AUTOGEN_USE_DOCKER=0."
)


class Builder:
    """Builds one team."""

    def __init__(
        self,
        schema: TeamSchema,
        source: Source,
        *,
        work_dir: str | os.PathLike[str] | None = None,
        model: ModelChoice | None = None,
        unattended: bool = False,
        stream: bool = False,
        executor: str | None = None,
        prefers_kernel: bool = False,
        network_by_default: bool = True,
        budget: Mapping[str, float] | None = None,
    ) -> None:
        """Take a validated file, and the settings that override it.

        `executor` replaces the file's type of executor, and each limit in `budget` replaces the file's limit of that
        name. `network_by_default` is whether code has a network if the file does not say. With `prefers_kernel`, a
        pair that names no executor gets a sandboxed kernel, where there is one.
        """
        self._schema = schema
        self._source = source
        self._override = model
        self._unattended = unattended
        self._defaults = {"stream": True} if stream else {}
        self._models: list[ModelChoice] = []
        self._tools: dict[str, tuple[Any, ...]] = {}
        with source.at("executor"):
            self._work_dir = Path(work_dir or fill_variables(schema.executor.work_dir, "work_dir")).expanduser()
        network = network_by_default if schema.executor.network is None else schema.executor.network
        kind = executor or schema.executor.type
        # Not a group, whose members tend to write files for each other, which a kernel would import only once.
        if prefers_kernel and kind == "default" and not schema.is_group:
            kind = "jupyter" if has_sandboxed_kernel(self._work_dir, network=network) else kind
        self._executor = schema.executor.model_copy(update={"type": kind, "network": network})
        self._budget = schema.budget.model_dump(exclude_none=True) | dict(budget or {})

    def with_model(self, model: ModelChoice) -> "Builder":
        """A builder of the same team on another model. It shares any kernel or container that this one has set up."""
        twin = copy.copy(self)
        twin._override, twin._models = model, []
        vars(twin).pop("_team_model", None)
        return twin

    def model_choices(self) -> list[ModelChoice]:
        """The models of each assistant, and then any that only picks speakers. Nothing is built."""
        choices = [self._agent_model(section.model, index) for index, section in self._schema.assistants.items()]
        return [*choices, self._team_model] if self._schema.is_group and self._schema.model else choices

    @property
    def needs_approval(self) -> bool:
        """Whether the executor that the file names has less isolation than the user may think."""
        return self._code.why_approval_is_needed is not None

    async def build(self) -> Team:
        schema = self._schema
        agents = {section.name: self._agent(section, index) for index, section in enumerate(schema.agents)}
        sender, recipient = agents[schema.names("user_proxy")[0]], agents[schema.names("assistant")[0]]
        for index, section in enumerate(schema.agents):
            for position, tool in enumerate(section.tools):
                with self._source.at("agents", index, "tools", position):
                    self._add_tool(tool, agents[section.name], sender)
        context = ContextVariables(copy_plain(schema.context))
        if schema.has_handoffs:
            recipient = pattern_manager(schema.assistants.values(), agents, sender, context, schema.limits.max_rounds)
        elif schema.is_group:
            recipient = _group_manager(schema, agents, self._selector_config, unattended=self._unattended)
        if "context" in schema.model_fields_set:
            for agent in (*agents.values(), recipient):
                agent.context_variables = context
        team = Team(
            agents,
            sender=sender,
            recipient=recipient,
            work_dir=self._work_dir,
            max_turns=schema.limits.max_turns,
            models=self._models,
            budget=self._budget,
            in_doubt=schema.in_doubt,
            output_type=self._output_type(),
        )
        team._output_is_data = schema.output is not None and schema.output.type is None
        try:
            for name, server in schema.mcp_servers.items():
                with self._source.at("mcp_servers", name):
                    await self._add_server(name, server, team)
        except BaseException:
            await call_method(team, "close")
            raise
        return team

    def _output_type(self) -> Any:
        if (section := self._schema.output) is None:
            return None
        if section.type is None:
            return section.described_type()
        with self._source.at("output"):
            found = _import(
                section.type, self._source.folder, "a type, as in models.py:Ticket or package.module:Ticket"
            )
            output_form(found)  # here, so that its error has the line
            return found

    def _agent(self, section: AgentSection, index: int) -> ConversableAgent:
        options = section.model_dump(include={"description", "system_message", "human_input_mode"}, exclude_none=True)
        if self._unattended:
            options["human_input_mode"] = "NEVER"
        if section.type == "user_proxy":
            return self._user_proxy(section, index, options)
        if section.system_template is not None:
            options["system_message"] = section.system_template
            options["update_agent_state_before_reply"] = UpdateSystemMessage(section.system_template)
        llm_config = self._llm_config(self._agent_model(section.model, index))
        with self._source.at("agents", index):
            return AssistantAgent(section.name, llm_config=llm_config, **options)

    def _user_proxy(self, section: AgentSection, index: int, options: dict[str, Any]) -> ConversableAgent:
        code = self._code if section.runs_code else None
        with self._source.at("agents", index):
            if code and code.why_approval_is_needed and not self._unattended:
                # Unlike the default mode, this one stops when there is nobody to ask.
                mode = options.setdefault("human_input_mode", "always")
                if mode != "always":
                    raise ConfigError(f"this agent would run code without asking. {code.why_approval_is_needed}")
            lookback = {"last_n_messages": section.last_n_messages or "auto"}
            return UserProxyAgent(
                section.name,
                max_consecutive_auto_reply=self._schema.limits.max_auto_replies,
                code_execution_config=code.config | lookback if code else False,
                **options,
            )

    @cached_property
    def _code(self) -> "_CodeSetup":
        """Made once, so that the team's user proxies share a kernel or a container."""
        with self._source.at("executor"):
            return _code_setup(self._executor, self._work_dir)

    def _agent_model(self, section: ModelSection | None, index: int) -> ModelChoice:
        inherited = None if section and section.names_models else self._team_model
        with self._source.at("agents", index, "model"):
            return resolve_model(section, inherited, self._override, self._source.folder)

    @cached_property
    def _team_model(self) -> ModelChoice:
        """The team's default model. It is chosen only if an agent needs it, since it may be the embedded model."""
        section = self._schema.model
        inherited = None if section and section.names_models else self._override or choose_model()
        with self._source.at("model"):
            return resolve_model(section, inherited, self._override, self._source.folder)

    def _selector_config(self) -> dict[str, Any]:
        return self._llm_config(self._team_model if self._schema.model else self._models[0])

    def _llm_config(self, choice: ModelChoice) -> dict[str, Any]:
        self._models.append(choice)
        return self._defaults | choice.llm_config

    def _add_tool(self, section: ToolSection, caller: ConversableAgent, executor: ConversableAgent) -> None:
        function = import_function(section.function, self._source.folder)
        tool = as_tool(function, **section.model_dump(exclude={"function"}))
        behaviour = (tool.function, tool.timeout, tool.retries, tool.idempotent, tool.requires_approval)
        if self._tools.setdefault(tool.name, behaviour) != behaviour:
            raise ConfigError(f"a different tool in this team is named {tool.name}. Give one of them a `name`")
        caller.register_for_llm()(tool)
        if tool.name not in executor.function_map:
            executor.register_for_execution()(tool)

    async def _add_server(self, name: str, section: ServerSection, team: Team) -> None:
        of_its_tools = {"tools", "prefix", "idempotent", "requires_approval"}
        settings = fill_variables(section.model_dump(exclude_none=True, exclude=of_its_tools))
        if section.command:
            settings["cwd"] = self._source.folder / Path(settings.get("cwd", "")).expanduser()
        team._servers.append(server := MCPServer(**settings))
        await server._open()
        for agent in self._schema.agents:
            if name in agent.mcp_servers:
                caller = team.agents[agent.name]
                server.register(caller=caller, executor=team._sender, names=section.tools, prefix=section.prefix)
        for listed in server.tools(section.tools, prefix=section.prefix):
            if tool := team._sender._toolbox.tool(listed.name):
                tool.idempotent, tool.requires_approval = section.idempotent, section.requires_approval


class _CodeSetup(NamedTuple):
    config: dict[str, Any]
    why_approval_is_needed: str | None = None  # why code may not run unless someone approves it


def _code_setup(section: ExecutorSection, work_dir: Path) -> _CodeSetup:
    """Set up the executor that `section` asks for, or raise: never use weaker isolation. Nothing is started yet."""
    env = fill_variables(section.env, "env")
    settings: dict[str, Any] = {"work_dir": work_dir, "timeout": section.timeout or DEFAULT_TIMEOUT, "env": env}
    limits: dict[str, Any] = {} if section.network else {"network": False}
    if section.memory_limit:
        limits["memory_limit"] = section.memory_limit
    kind = _default_kind(settings) if section.type == "default" and limits else section.type
    sandboxed = _is_sandboxed(kind, section, work_dir)
    if limits and not (sandboxed or kind == "docker"):
        raise ExecutorError(
            "Only the sandbox and Docker can keep code off the network or limit its memory, and this code would run "
            "in neither. Use one of those (see `convo doctor`), or say `network: true` and give no memory_limit."
        )
    if kind in ("default", "local"):
        return _CodeSetup(settings | ({"use_docker": False} if kind == "local" else {}))
    own = {"docker": {"image": fill_variables(section.image, "image")}, "jupyter": {"sandbox": sandboxed}}
    name = _EXECUTOR_NAMES[kind]
    config = {"executor": named_executor({"executor": name, name: settings | limits | own.get(kind, {})})}
    if kind == "jupyter" and not sandboxed and section.sandbox is None and docker_switch() is not False:
        warnings.warn(_UNSANDBOXED_KERNEL_WARNING, stacklevel=1)
        return _CodeSetup(config, _UNSANDBOXED_KERNEL_WARNING)
    return _CodeSetup(config)


def _default_kind(settings: dict[str, Any]) -> str:
    chosen = executor_from_settings(settings)
    if isinstance(chosen, coding.SandboxCodeExecutor):
        return "sandbox"
    return "docker" if getattr(chosen, "isolated", False) else "local"


def _is_sandboxed(kind: str, section: ExecutorSection, work_dir: Path) -> bool:
    if kind not in ("sandbox", "jupyter") or (kind == "jupyter" and section.sandbox is False):
        return False
    from convo.coding._sandbox import folder_problem, sandbox_problem

    problem = folder_problem(work_dir, network=bool(section.network), for_kernel=kind == "jupyter")
    if problem and (kind == "sandbox" or section.sandbox):
        raise ExecutorError(problem)  # now, before a model has been paid to write the code
    if problem and not sandbox_problem():
        refuse_to_fall_back(work_dir, problem)
    return problem is None


def _group_manager(
    team: TeamSchema,
    agents: Mapping[str, ConversableAgent],
    selector_config: Callable[[], dict[str, Any]],
    *,
    unattended: bool,
) -> GroupChatManager:
    selection = team.selection
    method = "auto" if unattended and selection.method == "manual" else selection.method
    graph: dict[Agent, list[Agent]] | None = None
    if selection.transitions is not None:
        # An empty list is left out: in a team file it means nobody, but GroupChat would take it for anybody.
        listed = selection.transitions.items()
        graph = {agents[name]: [agents[each] for each in after] for name, after in listed if after}
    group = GroupChat(
        list(agents.values()),
        max_round=team.limits.max_rounds,
        speaker_selection_method=partial(_select_speaker, method),
        allowed_or_disallowed_speaker_transitions=graph,
        speaker_transitions_type=None if graph is None else "allowed",
    )
    is_finished = None
    if selection.must_pass:
        is_finished = partial(_signs_off_after_a_pass, group, agents[selection.must_pass], team.names("assistant"))
        for agent in agents.values():
            agent._is_termination_msg = is_finished
    llm_config = selector_config() if method in ("auto", "manual") else False
    return GroupChatManager(group, llm_config=llm_config, is_termination_msg=is_finished)


def _select_speaker(method: str, last_speaker: Agent, group: GroupChat) -> Agent | str:
    """Give a tool's result back to its caller, so that a call costs nobody a turn. Otherwise use `method`."""
    if len(group.messages) > 1 and group.messages[-1].get("tool_responses"):
        return group.agent_by_name(group.messages[-2].get("name", "")) or method
    return method


def _signs_off_after_a_pass(
    group: GroupChat, runner: ConversableAgent, assistants: Collection[str], message: MessageDict
) -> bool:
    """The stop word counts only if the runner's last run succeeded, and nobody has written code since."""
    if not signs_off(message, Origin(from_model=message.get("name") in assistants)):
        return False
    for said in reversed(group.messages):
        text = content_text(said.get("content"))
        if said.get("name") == runner.name and text and not said.get("tool_responses"):
            return reports_success(text)
        if said.get("name") in assistants and can_run(runner, said):
            return False
    return False


def import_function(path: str, folder: Path) -> Callable[..., Any]:
    found = _import(path, folder, "a function, as in tools.py:search or package.module:search")
    if not callable(found):
        raise ConfigError(f"this is not a function, but a value of type {type(found).__name__}")
    return cast("Callable[..., Any]", found)


def _import(path: str, folder: Path, wanted: str) -> Any:
    """`path` is `file.py:name`, `package.module:name` or `package.module.name`. A file in `folder` comes first."""
    module, _, name = path.rpartition(":" if ":" in path else ".")
    if not module or not all(part.isidentifier() for part in name.split(".")) or path.endswith(".py"):
        raise ConfigError(f"name {wanted}")
    file = folder / (module if module.endswith(".py") else f"{module}.py")
    if module.endswith(".py") and not file.is_file():
        raise ConfigError(f"there is no file {file}")
    with _import_lock:
        sys.path.insert(0, str(file.parent))  # as for a script, so that the file can import its neighbours
        try:
            return (
                reduce(getattr, name.split("."), _import_file_once(file))
                if file.is_file()
                else pkgutil.resolve_name(path)
            )
        except (Exception, SystemExit) as error:
            raise ConfigError(f"importing it failed with {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(str(file.parent))


def _import_file_once(file: Path) -> ModuleType:
    """Import a file under a name that hashes its whole path, since two teams may each have a tools.py."""
    name = f"{file.stem}_{zlib.crc32(bytes(file.resolve())):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
