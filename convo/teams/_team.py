"""`Team`: the agents that a team file describes, ready for tasks; and the result of one."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from convo.agents._chat import ChatResult
from convo.agents._code_runner import code_runner_of, run_code_as_a_team
from convo.agents._conversable import ConversableAgent
from convo.agents._runs import outcome_of, output_form
from convo.agents._stopping import conclusion
from convo.models._choice import ModelChoice
from convo.runtime._budget import budget
from convo.runtime._context import ContextVariables, context_of
from convo.runtime._drive import call_method, run_async, run_blocking, run_sync
from convo.runtime._errors import MisuseError, ModelError
from convo.runtime._gate import prompt_edition
from convo.teams._output import as_data
from convo.teams._pattern_teams import routing_of, take_tasks_from
from convo.teams._roster import roster_of

if TYPE_CHECKING:
    from convo.journal._run import DoubtPolicy
    from convo.tools._mcp import MCPServer


class TeamResult(ChatResult):
    """What `Team.run` gives: a `ChatResult`, with the team's `output`."""

    _output: Any = None
    _problem: str | None = None  # why there is no output

    @property
    def output(self) -> Any:
        """The answer, checked against the team's output type; or text, if it has none.

        It is plain data for a file's `fields` or `schema`, and otherwise an instance of the type.

        Raises:
            ModelError: If the task gave no such value. The rest of the result is whole.
        """
        if self._problem is not None:
            raise ModelError(self._problem)
        return self._output


class Team:
    """The agents of a team file, ready for tasks. Get one from `TeamFile.build`, and close it when you are done.

    Args:
        agents: Each agent by its name. It is also an attribute.
        sender: The user proxy that gives the task.
        recipient: The assistant or group manager that receives it.
        work_dir: The folder in which code runs. It is also an attribute.
        max_turns: The most turns of a pair for one task, or None.
        models: The models in use, for display.
        budget: Arguments for `convo.budget`, applied to each task.
        in_doubt: What a durable run does with a step that a crash cut short: "stop", "retry" or "skip".
        output_type: The type of each result's `output`, as for `ConversableAgent.run`.
    """

    def __init__(
        self,
        agents: dict[str, ConversableAgent],
        *,
        sender: ConversableAgent,
        recipient: ConversableAgent,
        work_dir: Path,
        max_turns: int | None,
        models: Sequence[ModelChoice],
        budget: Mapping[str, Any] | None = None,
        in_doubt: "DoubtPolicy | None" = None,
        output_type: Any = None,
    ) -> None:
        self.agents = agents
        self.work_dir = work_dir
        self._sender = sender
        self._recipient = recipient
        self._max_turns = max_turns
        self._models = models
        self._budget = budget
        self._in_doubt = in_doubt  # for whoever opens a journal around this team
        self._servers: list[MCPServer] = []
        self._busy = threading.Lock()
        self._closed = False
        self._form = output_form(output_type)
        self._output_is_data = False  # whether the type was made from a file, so that no program knows it
        self._routing = routing_of(recipient)
        if self._routing:
            take_tasks_from(sender, self._routing)
        self._borrowed_runners = run_code_as_a_team(roster_of(self._agents()))

    @property
    def context_variables(self) -> ContextVariables:
        """The live variables that the agents share, if the team has `context` or handoffs. They last across tasks.

        Set a customer's details here before the first task.
        """
        return context_of(self._recipient)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.a_close()

    def run(self, task: str, *, silent: bool = False) -> TeamResult:
        """Work on one task. The agents remember earlier tasks, and the limits and the budget start afresh.

        So the result's `chat_history` has the earlier tasks too, and its `cost` is for this task alone.

        Args:
            task: What to do.
            silent: Whether to leave the conversation unprinted.

        Returns:
            The chat's result, with its `output`.

        Raises:
            MisuseError: If the task is empty, or the team is closed or busy with another task.
        """
        return run_sync(self._run(task, silent))

    async def a_run(self, task: str, *, silent: bool = False) -> TeamResult:
        """The async form of `run`."""
        return await run_async(self._run(task, silent))

    def close(self) -> None:
        """Stop the team's MCP servers, and any kernel or container of its executor. It then takes no more tasks."""
        run_sync(self._close())

    async def a_close(self) -> None:
        """The async form of `close`."""
        await run_async(self._close())

    def _agents(self) -> list[ConversableAgent]:
        """Its agents, with a group's manager, which `agents` may lack."""
        return [self._sender, self._recipient, *self.agents.values()]

    def _code_is_isolated(self) -> bool:
        """Whether all the code that this team may run is kept from the rest of the machine. Its tools never are."""
        return all(getattr(executor, "isolated", False) for executor in self._executors())

    def _executors(self) -> list[Any]:
        """Return the agents' executors. Reading `code_executor` chooses one for an agent that has none yet."""
        executors = (agent.code_executor for agent in self.agents.values())
        return [executor for executor in executors if executor is not None]

    async def _run(self, task: str, silent: bool, images: Sequence[str] = ()) -> TeamResult:
        """`images` are the URLs of those that go with the task."""
        if not isinstance(task, str) or not task.strip():
            raise MisuseError("The task must be text, and cannot be empty.")
        if self._closed:
            raise MisuseError("This team is closed. Build another.")
        if not self._busy.acquire(blocking=False):
            raise MisuseError("This team is still on another task. Wait for it, or build a team for each task.")
        # A person may have stopped the code of an earlier task, or its approval, so none is run now.
        for runner in self._borrowed_runners if prompt_edition() >= 4 else ():
            runner.task = task
        parts = [{"type": "image_url", "image_url": {"url": url}} for url in images]
        message = {"content": [{"type": "text", "text": task}, *parts]} if parts else task
        options = {"message": message, "clear_history": False, "max_turns": self._max_turns, "silent": silent}
        try:
            with budget(**self._budget) if self._budget else nullcontext():
                earlier = len(self._sender._history_of_chat(self._recipient))
                chat: ChatResult = await call_method(self._sender, "initiate_chat", self._recipient, **options)
                if self._routing and chat.stop_reason != "stopped":  # the user's own words are no answer
                    said = self._routing.without_handoffs(chat.chat_history[earlier + 1 :])
                    chat.summary = conclusion(said) or chat.summary
                return await self._with_output(
                    TeamResult(**{each.name: getattr(chat, each.name) for each in fields(ChatResult)}), earlier
                )
        finally:
            self._busy.release()

    async def _with_output(self, result: TeamResult, start: int) -> TeamResult:
        outcome = await outcome_of(result, self._sender, self._recipient, self._form, start)
        try:
            result._output = as_data(outcome.output(), only_given=True) if self._output_is_data else outcome.output()
        except ModelError as error:
            result._problem = str(error)
        return result

    def _output_fields(self, result: TeamResult) -> dict[str, Any]:
        """What the command and the service add to a result, as JSON data, if the team has an output type."""
        if not (self._form or self._output_is_data):  # a schema of plain text needs no form
            return {}
        return {"output": as_data(result._output), "output_error": result._problem}

    async def _close(self, *, keep: Sequence[Any] = ()) -> None:
        """`keep` has the executors that another team has taken over."""
        self._closed = True
        while self._borrowed_runners:
            self._borrowed_runners.pop().in_team = False
        async with AsyncExitStack() as closing:  # so that one failure leaves nothing else running
            for server in self._servers:
                closing.push_async_callback(call_method, server, "close")
            for agent in roster_of(self._agents()):
                if (runner := code_runner_of(agent)) and runner._executor not in keep and (stop := runner.stopper()):
                    closing.push_async_callback(run_blocking, stop)
