"""The reply function that runs the code in a message."""

import itertools
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from convo.agents._protocols import Agent
from convo.agents._reply_functions import PASS, Verdict
from convo.agents._stop_word import is_stop_word, signs_off
from convo.coding._gated import run_through_gate
from convo.io._transcript import notice
from convo.runtime._clip import clip
from convo.runtime._effects import CodeOutcome, CodeRun
from convo.runtime._errors import MisuseError
from convo.runtime._messages import MessageDict, Origin, content_text

if TYPE_CHECKING:
    from convo.agents._conversable import ConversableAgent
    from convo.coding.base import CodeBlock, CodeExecutor

SUCCEEDED = "exitcode: 0 (execution succeeded)"

_CUT_OFF = "Your reply stopped inside a code block, so that block did not run. Send it whole, and shorter if you can."


async def reply(agent: "ConversableAgent", messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
    if agent._code_execution_config is False or not messages:
        return PASS
    from convo.coding._selection import ends_in_open_block

    last = messages[-1]
    origin = agent._histories.origin_of(last, sender)
    cut_off = origin.from_model and ends_in_open_block(content_text(last.get("content")))
    blocks = _blocks_in(agent, last) if cut_off else pending_blocks(agent, messages)
    if not blocks:
        return (True, _CUT_OFF) if cut_off else PASS
    effect = CodeRun(agent, [block.language for block in blocks], [block.code for block in blocks])
    outcome = await run_through_gate(effect, executor_of(agent), partial(_run, agent, blocks))
    status = SUCCEEDED if outcome["exit_code"] == 0 else f"exitcode: {outcome['exit_code']} (execution failed)"
    text = f"{status}\nCode output: {outcome['output']}" + (f"\n{_CUT_OFF}" if cut_off else "")
    if outcome["exit_code"] == 0 and agent._is_termination_msg is is_stop_word and signs_off(last, origin):
        agent._note_draft(sender, text, Origin(ends_chat=True))
    return True, text


def pending_blocks(agent: "ConversableAgent", messages: list[MessageDict]) -> "list[CodeBlock]":
    """The code in the latest message that has any, looking back as far as `last_n_messages` allows."""
    if agent._code_execution_config is False:
        return []
    reach = agent._code_execution_config.get("last_n_messages", "auto")
    recent: Iterable[MessageDict]
    if reach == "auto":  # those heard since this agent last spoke
        recent = itertools.takewhile(lambda message: message.get("role") == "user", reversed(messages))
    else:
        recent = itertools.islice(reversed(messages), int(min(reach, len(messages))))
    return next(filter(None, (_blocks_in(agent, message) for message in recent)), [])


def can_run(agent: Any, message: MessageDict) -> bool:
    if getattr(agent, "_code_execution_config", False) is False:
        return False
    from convo.coding._selection import supported_blocks

    blocks = _blocks_in(agent, message)
    return bool(blocks and supported_blocks(blocks, executor_of(agent)))


def needs_approval(agent: "ConversableAgent", messages: list[MessageDict]) -> bool:
    from convo.coding._config import may_run_unattended

    return bool(pending_blocks(agent, messages)) and not may_run_unattended(executor_of(agent))


def executor_of(agent: "ConversableAgent") -> "CodeExecutor":
    """The executor for the agent's present settings, which programs are free to edit."""
    config = agent._code_execution_config
    if config is False:
        raise MisuseError(f"{agent.name} does not run code. Give it a code_execution_config.")
    if agent._executor is None or agent._executor[0] != config:
        from convo.coding._config import executor_from_config

        agent._executor = dict(config), executor_from_config(config)
    return agent._executor[1]


def run_one(agent: "ConversableAgent", code: str, options: dict[str, Any]) -> tuple[int, str, None]:
    from convo.code_utils import execute_code
    from convo.coding.base import CodeBlock

    settings = {name: value for name, value in options.items() if name != "lang"}
    config = agent._code_execution_config
    if config is False or settings.items() - _run_options(config).items():
        return (*execute_code(code, **options)[:2], None)
    result = executor_of(agent).execute_code_blocks([CodeBlock(code=code, language=options.get("lang", "python"))])
    return result.exit_code, result.output, None


def run_each(agent: "ConversableAgent", blocks: Iterable[tuple[str, str]]) -> tuple[int, str]:
    """Run blocks one by one through `run_code`, until one fails."""
    from convo.code_utils import infer_lang

    exit_code, output = 0, ""
    for number, (tag, code) in enumerate(blocks):
        language = tag or infer_lang(code)
        notice(f"EXECUTING CODE BLOCK {number} (inferred language is {language})...", agent)
        exit_code, logs, _ = agent.run_code(code, lang=language, **_run_options(agent._code_execution_config or {}))
        output += f"\n{logs}"
        if exit_code != 0:
            break
    return exit_code, output


def _run_options(config: dict[str, Any]) -> dict[str, Any]:
    return {name: config[name] for name in ("work_dir", "timeout", "use_docker") if name in config}


def _blocks_in(agent: "ConversableAgent", message: MessageDict) -> "list[CodeBlock]":
    text = content_text(message.get("content"))
    named = (agent._code_execution_config or {}).get("executor") is not None  # which may have an extractor of its own
    if not text or not (named or "```" in text or "~~~" in text):
        return []
    from convo.coding._selection import runnable_blocks

    executor = executor_of(agent)
    return runnable_blocks(executor.code_extractor.extract_code_blocks(message["content"]), executor)


def _run(agent: "ConversableAgent", blocks: "list[CodeBlock]") -> CodeOutcome:
    if (agent._code_execution_config or {}).get("executor") is None:
        exit_code, output = agent.execute_code_blocks([(block.language, block.code) for block in blocks])
    else:
        languages = ", ".join(block.language for block in blocks)
        if len(blocks) == 1:
            notice(f"EXECUTING CODE BLOCK (inferred language is {languages})...", agent)
        else:
            notice(f"EXECUTING {len(blocks)} CODE BLOCKS (inferred languages are [{languages}])...", agent)
        result = executor_of(agent).execute_code_blocks(blocks)
        exit_code, output = result.exit_code, result.output
    return CodeOutcome(exit_code=exit_code, output=clip(output))
