"""Makes agents, with their models, tools and servers, from a validated team file."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from convo.agents._assistant import AssistantAgent
from convo.agents._conversable import ConversableAgent
from convo.agents._user_proxy import UserProxyAgent
from convo.models._config_lists import ModelChoice, choose_model
from convo.runtime._drive import call_method
from convo.runtime._errors import ConfigError
from convo.teams._executor import CodeSetup, code_setup
from convo.teams._group import manager_for
from convo.teams._imports import import_function
from convo.teams._models import ModelSection, resolve
from convo.teams._schema import AgentSection, ServerSection, TeamSchema, ToolSection
from convo.teams._section import with_variables
from convo.teams._source import Source
from convo.teams._team import Team
from convo.tools._mcp import MCPServer
from convo.tools._tool import as_tool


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
        network_by_default: bool = True,
        budget: Mapping[str, float] | None = None,
    ) -> None:
        """`executor` replaces the file's type of executor, and each limit in `budget` the file's of that name.

        `network_by_default` is whether code has a network if the file does not say.
        """
        self._schema = schema
        self._source = source
        self._override = model
        self._unattended = unattended
        self._defaults = {"stream": True} if stream else {}
        self._models: list[ModelChoice] = []
        self._tools: dict[str, tuple[Any, ...]] = {}
        with source.at("executor"):
            self._work_dir = Path(work_dir or with_variables(schema.executor.work_dir, "work_dir")).expanduser()
        network = network_by_default if schema.executor.network is None else schema.executor.network
        self._executor = schema.executor.model_copy(
            update={"type": executor or schema.executor.type, "network": network}
        )
        self._budget = schema.budget.model_dump(exclude_none=True) | dict(budget or {})

    async def build(self) -> Team:
        schema = self._schema
        agents = {section.name: self._agent(section, index) for index, section in enumerate(schema.agents)}
        sender, recipient = agents[schema.names("user_proxy")[0]], agents[schema.names("assistant")[0]]
        for index, section in enumerate(schema.agents):
            for position, tool in enumerate(section.tools):
                with self._source.at("agents", index, "tools", position):
                    self._add_tool(tool, agents[section.name], sender)
        if schema.is_group:
            recipient = manager_for(schema, agents, self._selector_config, unattended=self._unattended)
        team = Team(
            agents,
            sender=sender,
            recipient=recipient,
            work_dir=self._work_dir,
            max_turns=schema.limits.max_turns,
            models=self._models,
            budget=self._budget,
            in_doubt=schema.in_doubt,
        )
        try:
            for name, server in schema.mcp_servers.items():
                with self._source.at("mcp_servers", name):
                    await self._add_server(name, server, team)
        except BaseException:
            await call_method(team, "close")
            raise
        return team

    def _agent(self, section: AgentSection, index: int) -> ConversableAgent:
        options = section.model_dump(include={"description", "system_message", "human_input_mode"}, exclude_none=True)
        if self._unattended:
            options["human_input_mode"] = "NEVER"
        if section.type == "user_proxy":
            return self._user_proxy(section, index, options)
        llm_config = self._llm_config(self._agent_model(section.model, index))
        with self._source.at("agents", index):
            return AssistantAgent(section.name, llm_config=llm_config, **options)

    def _user_proxy(self, section: AgentSection, index: int, options: dict[str, Any]) -> ConversableAgent:
        code = self._code if section.runs_code else None
        with self._source.at("agents", index):
            if code and code.needs_a_person and not self._unattended:
                # Unlike the default mode, this one stops when there is nobody to ask.
                mode = options.setdefault("human_input_mode", "always")
                if mode != "always":
                    raise ConfigError(f"this agent would run code without asking. {code.needs_a_person}")
            reach = {"last_n_messages": section.last_n_messages or "auto"}
            return UserProxyAgent(
                section.name,
                max_consecutive_auto_reply=self._schema.limits.max_auto_replies,
                code_execution_config=code.config | reach if code else False,
                **options,
            )

    @cached_property
    def _code(self) -> CodeSetup:
        """Made once, so that the team's user proxies share a kernel or a container."""
        with self._source.at("executor"):
            return code_setup(self._executor, self._work_dir)

    def _agent_model(self, section: ModelSection | None, index: int) -> ModelChoice:
        inherited = None if section and section.names_models else self._team_model
        with self._source.at("agents", index, "model"):
            return resolve(section, inherited, self._override, self._source.folder)

    @cached_property
    def _team_model(self) -> ModelChoice:
        """Looked for only if an agent needs it, since the default may be the embedded model."""
        section = self._schema.model
        inherited = None if section and section.names_models else self._override or choose_model()
        with self._source.at("model"):
            return resolve(section, inherited, self._override, self._source.folder)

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
        settings = with_variables(section.model_dump(exclude_none=True, exclude=of_its_tools))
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
