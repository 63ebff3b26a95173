"""What is being measured: a team, or its model alone. It answers one case at a time, in that case's folder."""

import io
import json
import shutil
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from convo.agents._conversable import ConversableAgent
from convo.agents._model import client_for
from convo.coding._attachments import attach, with_attachments
from convo.coding._config import may_run_unattended
from convo.evaluation._cases import Case, digest
from convo.evaluation._runs import Facts, Runs
from convo.models._choice import ModelChoice
from convo.runtime._drive import call_method, run_blocking
from convo.runtime._errors import ExecutorError
from convo.runtime._secrets import redact
from convo.teams import Team, TeamFile
from convo.teams._builder import Builder

# Like any prompt, this is in the digests of stored runs.
_ALONE = "You are a helpful assistant."

# The parts of a team file that may change its answers. Models are described apart, without their keys.
_BEHAVIOUR: dict[str, Any] = {
    **dict.fromkeys(("agents", "selection", "limits", "budget", "context", "output"), True),
    "executor": {"type", "timeout", "image", "network", "memory_limit"},
    "mcp_servers": {"__all__": {"command", "args", "tools", "prefix"}},
}


class Solver:
    """Answers cases with `team`, or if `alone` with the model of its first assistant.

    Attributes:
        models: The models in use.
        setup: All that decides the answers. Runs are named after it, so another setup never gets these answers.
    """

    def __init__(self, team: TeamFile, model: ModelChoice | None, *, alone: bool, executor: str | None) -> None:
        self._builder = partial(team._builder, model=model, unattended=True, executor=executor)
        self._alone = alone
        self._in_doubt = team._schema.in_doubt
        self.models = self._builder(".").model_choices()[: 1 if alone else None]
        behaviour = team._schema.model_dump(
            include=_BEHAVIOUR, exclude={"agents": {"__all__": {"model"}}}, exclude_defaults=True
        )
        self.setup: Facts = {
            "team": None if alone else digest(_as_json(behaviour)),
            "models": [described(each.llm_config) for each in self.models],
        }

    def run_name(self, evaluation: str, case: Case) -> str:
        return f"{evaluation}.{digest(self.setup, case.id)}"

    async def check(self, work_root: Path, *, allow_unisolated: bool) -> list[str]:
        """Raise now what would make every case crash, before anything is paid for. Returns where code will run."""
        with tempfile.TemporaryDirectory(dir=work_root) as folder:
            builder = self._builder(folder)
            team = await self._build(builder, Path(folder))
            try:
                executors = list(dict.fromkeys(team._executors()))
                is_unchosen = executors and (builder.needs_approval or not all(map(may_run_unattended, executors)))
                if is_unchosen and not allow_unisolated:
                    raise ExecutorError(
                        "Generated code would run with your rights, no isolation and nobody to approve it, so nothing "
                        "was run. `convo doctor` says why. To accept that, pass --yes, or allow_unisolated=True."
                    )
                for executor in executors:
                    await run_blocking(executor._check_can_run)
                return [executor._describe_isolation() for executor in executors]
            finally:
                await call_method(team, "close")

    async def solve(self, case: Case, runs: Runs) -> Facts:
        """The outcome of the case's run: its `summary` and `stop_reason`, and any `output` of the team."""
        begin = partial(run_blocking, partial(_prepare, case))
        return await runs.outcome(self.run_name(runs.name, case), begin, partial(self._talk, case), self._in_doubt)

    async def _talk(self, case: Case, about: Facts) -> Facts:
        team = await self._build(self._builder(case.work_dir), case.work_dir)
        try:
            result = await call_method(team, "run", about["message"], silent=True)
        finally:
            await call_method(team, "close")
        return {"summary": str(result.summary or ""), "stop_reason": result.stop_reason} | team._output_fields(result)

    async def _build(self, builder: Builder, work_dir: Path) -> Team:
        if not self._alone:
            return await builder.build()
        user = ConversableAgent("user", llm_config=False, human_input_mode="NEVER")
        model = ConversableAgent("assistant", _ALONE, llm_config=self.models[0].llm_config, human_input_mode="NEVER")
        agents = {"user": user, "assistant": model}
        return Team(agents, sender=user, recipient=model, work_dir=work_dir, max_turns=1, models=self.models)


def _prepare(case: Case) -> Facts:
    """Fill the work folder. The message is stored, since it describes files that code may go on to change."""
    if case.work_dir.exists():  # left by a run that has been deleted
        shutil.rmtree(case.work_dir)
    case.work_dir.mkdir()
    names = [
        attach(io.BytesIO(source) if isinstance(source, bytes) else source, case.work_dir, name)
        for name, source in case.files.items()
    ]
    return {"task": case.task, "message": with_attachments(case.task, names, case.work_dir)}


def described(llm_config: Mapping[str, Any]) -> Facts:
    """As in a journal, the first entry's model and request options count, and its key and address do not."""
    entry = client_for(llm_config)._entries[0]
    prompt = {} if entry.compact_prompt is None else {"compact_prompt": entry.compact_prompt}
    description: Facts = _as_json({"model": entry.model, **entry.request_options(), **prompt})
    return description


def _as_json(value: Any) -> Any:
    return json.loads(redact(json.dumps(value, default=str)))
