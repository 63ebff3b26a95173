"""Builds a team for each attempt at a run: checks it, and adapts it to having no terminal."""

import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.agents._replies import PASS, EngineReply, Verdict
from convo.agents._runs import output_form
from convo.agents._user_proxy import UserProxyAgent
from convo.coding._attachments import split_attachments
from convo.groupchat._manager import GroupChatManager
from convo.models._choice import ModelChoice
from convo.runtime._drive import await_if_needed, run_async, run_blocking
from convo.runtime._errors import ConfigError, ExecutorError
from convo.runtime._limits import service_home
from convo.runtime._messages import CHARTS, Chart, MessageDict, has_calls
from convo.service._kernels import Kernels
from convo.service._memory import RecentMemories
from convo.teams._file import TeamFile
from convo.teams._pattern_teams import routing_of
from convo.teams._roster import roster_of
from convo.teams._team import Team

Built = Team | GroupChatManager | tuple[ConversableAgent, ConversableAgent]
Factory = Callable[[Path], Built | Awaitable[Built]]

_TRIAL_FOLDER = "start-up"


class Teams:
    """`work_dir` holds a folder for each session. `model` replaces a file's models, `output_type` any team's own."""

    def __init__(
        self,
        source: Factory | TeamFile,
        *,
        work_dir: str | os.PathLike[str] | None = None,
        allow_unisolated: bool = False,
        model: ModelChoice | None = None,
        output_type: Any = None,
        kernels: Kernels | None = None,
    ) -> None:
        if not callable(source) and not isinstance(source, TeamFile):
            raise TypeError(
                "Give a function that takes a work folder and builds fresh agents, or the result of load_team; "
                f"not a {type(source).__name__}."
            )
        self.name = source.name if isinstance(source, TeamFile) else "team"
        self._factory: Factory = partial(_from_file, source, model) if isinstance(source, TeamFile) else source
        self.kernels = kernels or Kernels()
        self.memories = RecentMemories()
        self.work_dir = Path(work_dir or service_home() / "work").expanduser().resolve()
        self._allow_unisolated = allow_unisolated
        self._form = output_form(output_type)
        self._used: WeakSet[ConversableAgent] = WeakSet()

    def folder(self, session: str) -> Path:
        return self.work_dir / session

    def make_folder(self, session: str) -> Path:
        self.work_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := self.folder(session)).mkdir(exist_ok=True)
        return folder

    async def check(self) -> None:
        """Build a team once, so that a mistake shows at start-up."""
        async with self.built(_TRIAL_FOLDER, approve=False) as team:
            self.kernels.claim(team, _TRIAL_FOLDER)

    @asynccontextmanager
    async def built(self, session: str, *, approve: bool) -> AsyncIterator[Team]:
        folder = self.make_folder(session)
        build = partial(self._factory, folder)
        made: Any = await await_if_needed(build() if inspect.iscoroutinefunction(build) else await run_blocking(build))
        async with _as_team(made, folder) as team:
            if self._form:
                team._form, team._output_is_data = self._form, False
            roster = roster_of(team._agents())
            for agent in roster:
                if isinstance(agent, ConversableAgent):
                    self._check(agent)
                    _keep_off_the_network(agent)
                    _ask_only_when_needed(agent, approve, team)
            yield team

    def _check(self, agent: ConversableAgent) -> None:
        if agent in self._used:
            raise ConfigError(f"The factory gave the same agent {agent.name} twice. Make new agents on each call.")
        self._used.add(agent)
        executor = None if self._allow_unisolated else agent.code_executor
        if executor is not None and not getattr(executor, "isolated", False):
            raise ConfigError(
                f"{agent.name} would run code with no isolation, for anyone who has a token. Use the sandbox or Docker "
                "(`convo doctor` says what works here), or accept that with --allow-unisolated "
                "(in Python, allow_unisolated=True)."
            )


def show_pictures(team: Team, task: str, pictures: list[Chart]) -> None:
    """Have the task's pictures treated as charts are, so that only a model that takes images is sent them."""
    sent = split_attachments(task)

    def add_to_task(messages: list[MessageDict]) -> list[MessageDict]:
        for message in reversed(messages):
            if isinstance(text := message.get("content"), str) and split_attachments(text) == sent:
                message[CHARTS] = pictures  # in the history itself, so that a follow-up has them too
                break
        return messages

    for agent in roster_of(team._agents()):
        if isinstance(agent, ConversableAgent) and agent is not team._sender:
            agent.register_hook("process_all_messages_before_reply", add_to_task)


async def _from_file(file: TeamFile, model: ModelChoice | None, folder: Path) -> Team:
    try:
        return await run_async(file._builder(folder, model, False, network_by_default=False).build())
    except ExecutorError:
        # Only isolation can keep code off the network. A team with none is for `allow_unisolated` to decide on.
        team = await run_async(file._builder(folder, model, False).build())
        if team._code_is_isolated():
            await team.a_close()
            raise
        return team


def _as_team(made: Any, folder: Path) -> Team:
    if isinstance(made, Team):
        return made
    if routing := routing_of(made):
        name = "requester" if "user" in made.groupchat.agent_names else "user"
        made = (routing.user or UserProxyAgent(name, code_execution_config=False), made)
    if not (isinstance(made, tuple | list) and len(made) == 2 and isinstance(made[0], ConversableAgent)):
        raise ConfigError(
            "The factory must return a pattern's manager, "
            f"a Team or a (sender, recipient) pair, not a {type(made).__name__}."
        )
    agents = {agent.name: agent for agent in made}
    return Team(agents, sender=made[0], recipient=made[1], work_dir=folder, max_turns=None, models=())


def _keep_off_the_network(agent: ConversableAgent) -> None:
    """Turn the network off unless the agent's settings allow it. Code could reach this service and its stores."""
    config = agent._code_execution_config
    if config is not False and config.get("executor") is None and getattr(agent.code_executor, "isolated", False):
        config.setdefault("network", False)


def _ask_only_when_needed(agent: ConversableAgent, approve: bool, team: Team) -> None:
    """Each question makes the run wait, so the agent's mode is chosen afresh for each message."""
    is_default = agent._person.mode_is_default
    if agent.human_input_mode != "ALWAYS" or (is_default and not approve):
        agent.human_input_mode = "NEVER"
        return

    async def choose_mode(replier: Any, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        would_act = bool(messages) and (has_calls(messages[-1]) or bool(agent._code_runner.pending_blocks(messages)))
        asks = (would_act or not is_default) and not agent._ends_chat(messages, sender)
        agent.human_input_mode = "ALWAYS" if asks else "NEVER"
        return PASS

    agent._reply_order.insert(0, EngineReply("choose_mode", choose_mode))
    if team._routing and agent is team._sender:  # it is also asked during the turns of the group's hidden member
        team._routing.executor._reply_order.insert(0, EngineReply("choose_mode", choose_mode))
