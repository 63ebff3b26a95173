"""An agent's settings for code, the executor that they describe, and the blocks of a chat that it would run.

`convo.coding` is imported on first use, since many agents never run code.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from convo.coding._gated import keeps_state, run_through_gate
from convo.io._transcript import notice
from convo.runtime._code_report import format_report
from convo.runtime._effects import CodeOutcome, CodeRun
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import Chart, MessageDict, content_text
from convo.runtime._text import clip

if TYPE_CHECKING:
    from convo.coding.base import CodeBlock, CodeExecutor

CodeConfig = Mapping[str, Any] | Literal[False] | None

_CUT_OFF = "Your reply stopped inside a code block, so that block did not run. Send it whole, and shorter if you can."


class RunsCode(Protocol):
    """The methods that programs override to change how code runs."""

    @property
    def name(self) -> str: ...

    def execute_code_blocks(self, code_blocks: list[tuple[str, str]]) -> tuple[int, str]: ...

    def run_code(self, code: str, **kwargs: Any) -> tuple[int, str, str | None]: ...


class Report(NamedTuple):
    text: str
    charts: list[Chart] | None = None


class CodeRunner:
    def __init__(self, agent: RunsCode, config: CodeConfig) -> None:
        if not (config is False or config is None or isinstance(config, Mapping)):
            raise ConfigError(f'code_execution_config is False or a dict, such as {{"executor": ...}}; not {config!r}.')
        self._agent = agent
        self.in_team = False  # see `run_code_as_a_team`
        self.claims_kernel: bool | None = None  # what a model is told, if not the truth about the present executor
        self.task: str | None = None  # if set, code from before the message with this text is not pending
        self.config: dict[str, Any] | Literal[False] = False if config is False else dict(config or {})
        self._executor: CodeExecutor | None = None
        self._executors_config = dict(config or {})  # programs edit `config`, and then get a new executor
        if config is not False:
            from convo.coding._config import executor_if_chosen

            self._executor = executor_if_chosen(config or {})  # now, so that a mistake shows now
        # The one that the config names, or the one that a program has since assigned to `_code_executor`.
        self.named_executor = self._executor if self._names_an_executor() else None

    def copy_for(self, agent: RunsCode) -> "CodeRunner":
        twin = copy.copy(self)
        twin._agent = agent
        return twin

    @property
    def is_on(self) -> bool:
        return self.config is not False

    @property
    def is_said_to_keep_variables(self) -> bool:
        return self.in_team and (keeps_state(self.named_executor) if self.claims_kernel is None else self.claims_kernel)

    def executor(self) -> "CodeExecutor":
        if self.config is False:
            raise MisuseError(f"{self._agent.name} does not run code. Give it a code_execution_config.")
        if self._executor is None or self._executors_config != self.config:
            from convo.coding._config import executor_from_config

            self._executor, self._executors_config = executor_from_config(self.config), dict(self.config)
            if self._names_an_executor():
                self.named_executor = self._executor
        if self.named_executor is not None and self._names_an_executor():
            self._executor = self.named_executor
        return self._executor

    def stopper(self) -> Callable[[], None] | None:
        """What stops the executor's kernel, container or background processes, if it has been chosen."""
        return getattr(self._executor, "stop", None) or getattr(self._executor, "_end_processes", None)

    def release(self) -> "CodeExecutor":
        """Hand the executor to a new owner, who will stop it. `stopper` then gives nothing."""
        executor, self._executor = self.executor(), None
        return executor

    def pending_blocks(self, messages: list[MessageDict]) -> "list[CodeBlock]":
        """The code in the latest message that has any, looking back as far as `last_n_messages` allows."""
        if self.config is False:
            return []
        from convo.coding._config import last_n_messages

        reach = last_n_messages(self.config)
        recent: Iterable[MessageDict]
        if reach == "auto":  # those heard since this agent last spoke
            recent = itertools.takewhile(lambda message: message.get("role") == "user", reversed(messages))
        else:
            recent = itertools.islice(reversed(messages), int(min(reach, len(messages))))
        for message in recent:
            if (blocks := self._blocks_in(message)) or content_text(message.get("content")) == self.task:
                return blocks
        return []

    def can_run(self, message: MessageDict) -> bool:
        if not (self.is_on and (blocks := self._blocks_in(message))):
            return False
        from convo.coding._executor import supported_blocks

        return bool(supported_blocks(blocks, self.executor()))

    def needs_approval(self, messages: list[MessageDict]) -> bool:
        from convo.coding._config import may_run_unattended

        return bool(self.pending_blocks(messages)) and not may_run_unattended(self.executor())

    async def report_on(self, messages: list[MessageDict], *, last_is_from_model: bool) -> Report | None:
        """Run the pending code, and say how it went. None if there is none."""
        from convo.coding._executor import ends_in_open_block

        cut_off = last_is_from_model and ends_in_open_block(content_text(messages[-1].get("content")))
        blocks = self._blocks_in(messages[-1]) if cut_off else self.pending_blocks(messages)
        if not blocks:
            return Report(_CUT_OFF) if cut_off else None
        effect = CodeRun(self._agent, [block.language for block in blocks], [block.code for block in blocks])
        outcome = await run_through_gate(effect, self.executor(), partial(self._run, blocks), in_team=self.in_team)
        text = format_report(outcome["exit_code"], outcome["output"]) + (f"\n{_CUT_OFF}" if cut_off else "")
        return Report(text, outcome.get("charts"))

    def run_one(self, code: str, options: dict[str, Any]) -> tuple[int, str, None]:
        """On the agent's own executor, unless `options` asks for other settings."""
        from convo.code_utils import execute_code
        from convo.coding.base import CodeBlock

        settings = {name: value for name, value in options.items() if name != "lang"}
        if not self.is_on or settings.items() - self._run_options().items():
            return (*execute_code(code, **options)[:2], None)
        result = self.executor().execute_code_blocks([CodeBlock(code=code, language=options.get("lang", "python"))])
        return result.exit_code, result.output, None

    def run_each(self, blocks: Iterable[tuple[str, str]]) -> tuple[int, str]:
        """Run blocks one by one through the agent's `run_code`, until one fails."""
        from convo.code_utils import infer_lang

        exit_code, output = 0, ""
        for number, (tag, code) in enumerate(blocks):
            language = tag or infer_lang(code)
            notice(f"EXECUTING CODE BLOCK {number} (inferred language is {language})...", self._agent)
            exit_code, logs, _ = self._agent.run_code(code, lang=language, **self._run_options())
            output += f"\n{logs}"
            if exit_code != 0:
                break
        return exit_code, output

    def _names_an_executor(self) -> bool:
        return (self.config or {}).get("executor") is not None

    def _run_options(self) -> dict[str, Any]:
        config = self.config or {}
        return {name: config[name] for name in ("work_dir", "timeout", "use_docker") if name in config}

    def _blocks_in(self, message: MessageDict) -> "list[CodeBlock]":
        text = content_text(message.get("content"))
        # A named executor may have an extractor of its own, which need not look for fences.
        if not text or not (self._names_an_executor() or "```" in text or "~~~" in text):
            return []
        from convo.coding._executor import runnable_blocks

        executor = self.executor()
        return runnable_blocks(executor.code_extractor.extract_code_blocks(message["content"]), executor)

    def _run(self, blocks: "list[CodeBlock]") -> CodeOutcome:
        if not self._names_an_executor():
            exit_code, output = self._agent.execute_code_blocks([(block.language, block.code) for block in blocks])
            return CodeOutcome(exit_code=exit_code, output=clip(output))
        languages = ", ".join(block.language for block in blocks)
        if len(blocks) == 1:
            notice(f"EXECUTING CODE BLOCK (inferred language is {languages})...", self._agent)
        else:
            notice(f"EXECUTING {len(blocks)} CODE BLOCKS (inferred languages are [{languages}])...", self._agent)
        result = self.executor().execute_code_blocks(blocks)
        return CodeOutcome(exit_code=result.exit_code, output=clip(result.output))


def code_runner_of(agent: object) -> CodeRunner | None:
    """None unless this is an agent of convo's that runs code."""
    runner = getattr(agent, "_code_runner", None)
    return runner if isinstance(runner, CodeRunner) and runner.is_on else None


def run_code_as_a_team(agents: Iterable[object]) -> list[CodeRunner]:
    """From now on, these agents' code leaves no script files, and models that take images see its charts.

    This is off for a library's own agents, since programs rely on `code_file` and on their histories' keys. Returns the
    runners for which it was off, so that a team can give a program's agents back as they were.
    """
    runners = [runner for runner in map(code_runner_of, agents) if runner and not runner.in_team]
    for runner in runners:
        runner.in_team = True
    return runners


def team_keeps_variables(agents: Iterable[object]) -> bool:
    """Whether some of these agents run code, and all of those are in a team and have a kernel."""
    runners = list(filter(None, map(code_runner_of, agents)))
    return bool(runners) and all(each.is_said_to_keep_variables for each in runners)


def can_run(agent: object, message: MessageDict) -> bool:
    return (runner := code_runner_of(agent)) is not None and runner.can_run(message)
