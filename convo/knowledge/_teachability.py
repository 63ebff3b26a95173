"""`Teachability`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from convo.agents._chat import CARRYOVER_HEADING
from convo.agents._conversable import MODEL_REPLIES, ConversableAgent
from convo.agents._model import LLMConfig, client_for
from convo.agents._protocols import Agent
from convo.agents._replies import PASS, EngineReply, Verdict
from convo.agents._stopping import is_stop_word
from convo.agents.capabilities._protocols import AgentCapability
from convo.coding._config import executor_if_chosen
from convo.io._transcript import notice
from convo.journal import step
from convo.knowledge._embedders import EmbedderChoice, embedder_for
from convo.knowledge._lessons import lesson_in
from convo.knowledge._memories import Memory, MemoStore, fact
from convo.knowledge._recorded import as_step
from convo.knowledge._retrieve_proxy import RetrieveUserProxyAgent
from convo.knowledge._skilled_reply import reply_with_skills
from convo.knowledge._skills import schema_of
from convo.runtime._code_report import is_report
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import MessageDict, content_text, has_calls, is_call_result

_MOST_FUNCTIONS = 20  # offered in one request
_SAMPLES = ("The ferry to the island leaves at nine.", "Reports should open with a summary of three lines.")


class Teachability(AgentCapability):
    """Lets an agent keep the facts and functions that it is taught, for later chats and other processes.

    Each message costs one more model call, to the model of `llm_config` or else the agent's own. Facts are recalled
    by keyword, and with an `embedding_model` also if they are nearer than `recall_threshold`. Functions run where
    `code_execution_config` says, or else where the chat's other code does.
    """

    def __init__(
        self,
        verbosity: int | None = 0,
        reset_db: bool | None = False,
        path_to_db_dir: str | os.PathLike[str] | None = None,
        recall_threshold: float = 1.5,
        max_num_retrievals: int = 10,
        llm_config: LLMConfig = None,
        *,
        embedding_model: EmbedderChoice = None,
        code_execution_config: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(max_num_retrievals, int) or not isinstance(recall_threshold, int | float):
            raise ConfigError("max_num_retrievals must be a whole number, and recall_threshold a number.")
        if not isinstance(code_execution_config, Mapping | None):
            raise ConfigError('code_execution_config is None or a dict, such as {"use_docker": True}.')
        executor_if_chosen(code_execution_config or {})  # now, so that a mistake shows now
        self.verbosity = verbosity or 0
        self.recall_threshold = recall_threshold
        self.max_num_retrievals = max_num_retrievals
        self.llm_config = llm_config
        self.teachable_agent: ConversableAgent | None = None
        self.memo_store = MemoStore(verbosity, False, path_to_db_dir, embedder=embedder_for(embedding_model))
        self.path_to_db_dir = self.memo_store.path_to_db_dir
        self._client = client_for(llm_config) if llm_config else None
        self._code_config = code_execution_config
        if reset_db:
            self.forget_all()

    def add_to_agent(self, agent: ConversableAgent) -> None:
        if agent.client is None and self._client is None:
            raise MisuseError(f"{agent.name} has no model to learn with. Give it, or Teachability, an llm_config.")
        functions = agent._reply_order.functions()
        if any(isinstance(each, EngineReply) and each.logic == self._reply for each in functions):
            raise MisuseError(f"{agent.name} has this Teachability already.")
        self.teachable_agent = agent
        # Just ahead of the model, so that a message which ends the chat or is answered otherwise costs nothing.
        position = next((place for place, each in enumerate(functions) if each in MODEL_REPLIES), 0)
        agent._reply_order.insert(position, EngineReply("recall_and_learn", self._reply))

    def memories(self) -> list[Memory]:
        """Every fact and function, oldest first."""
        return self.memo_store._all()

    # These are steps, or a resumed run would undo what it learned after them and does not learn again.

    def remember(self, text: str) -> Memory:
        """Keep a fact as it is, with no model call."""
        if not isinstance(text, str) or not text.strip():
            raise MisuseError(f"A fact is some text, not {text!r}.")
        step(self.memo_store.add_input_output_pair, "", text, name="remember", idempotent=True)
        return fact(text)

    def forget(self, memory: Memory | str) -> None:
        """Erase a memory, given as itself or by its id."""
        name = memory.id if isinstance(memory, Memory) else str(memory)
        if not step(self.memo_store._forget, [name], name="forget", idempotent=True):
            raise MisuseError(f"Nothing is remembered under {name!r}. memories() lists what is.")

    def forget_all(self) -> None:
        step(self.memo_store.reset_db, name="forget_all", idempotent=True)

    def prepopulate_db(self) -> None:
        """Add some sample facts, as a test of recall would."""
        for text in _SAMPLES:
            self.remember(text)

    async def _reply(
        self, agent: ConversableAgent, messages: list[MessageDict], sender: Agent | None, config: Any
    ) -> Verdict:
        position = next((n for n in reversed(range(len(messages))) if _is_request(messages[n])), None)
        if position is None:
            return PASS
        request = content_text(messages[position]["content"])
        known = [Memory(**each) for each in await as_step("recall", self._recall, request)]
        notes: list[str] = []
        if position == len(messages) - 1 and not isinstance(sender, RetrieveUserProxyAgent):  # documents do not teach
            from_model = agent._mailbox.origin_of(messages[-1], sender).from_model
            known, notes = await self._learn(agent, request, known, takes_code=not from_model)
        if facts := [memory.text for memory in known if memory.code is None]:
            notes.insert(0, "What you remember from earlier chats:\n" + "\n".join(f"- {text}" for text in facts))
            self._tell(agent, f"RECALLED: {' | '.join(facts)}")
        if notes:
            messages = [*messages[:position], _with_notes(messages[position], notes), *messages[position + 1 :]]
        functions = [memory for memory in known if memory.code is not None]
        return await reply_with_skills(agent, messages, sender, functions, self._code_config)

    def _recall(self, query: str) -> list[dict[str, Any]]:
        facts = self.memo_store._facts_for(query, self.max_num_retrievals, self.recall_threshold)
        functions = self.memo_store._functions_for(query, _MOST_FUNCTIONS, self.recall_threshold)
        return [asdict(memory) for memory in (*facts, *functions)]

    async def _learn(
        self, agent: ConversableAgent, request: str, known: list[Memory], *, takes_code: bool
    ) -> tuple[list[Memory], list[str]]:
        """What is known once this request is learned from, and what the model should hear about that."""
        own_words = request.partition(CARRYOVER_HEADING)[0]  # a carryover may be any chat's output
        lesson = await lesson_in(own_words, known, agent, self._client or agent.client)
        if lesson is None:
            notice("NOTHING WAS LEARNED FROM THIS MESSAGE: THE MODEL'S NOTES WERE NOT THE JSON ASKED FOR.", agent)
            return known, []
        learned = [(fact(each.text), each.cues) for each in lesson.facts if each.text.strip()]
        notes = []
        for each in lesson.functions if takes_code else ():
            function = Memory(each.name, each.description or each.name, each.code)
            try:
                schema_of(function)
            except ValueError as error:
                notes.append(f"You could not learn the function {each.name}: {error}. Say so.")
            else:
                learned.append((function, ""))
        refused = {each.name for each in lesson.functions} - {memory.id for memory, _ in learned}
        outdated = [memory.id for memory in known if memory.id in lesson.outdated and memory.id not in refused]
        if learned or outdated:
            await as_step("learn", partial(self._save, learned, outdated))
        for memory, _ in learned:
            self._tell(agent, f"LEARNED {memory.id}: {memory.text}")
        functions = {memory.id: memory for memory, _ in learned if memory.code}
        return [each for each in known if each.id not in (*outdated, *functions)] + list(functions.values()), notes

    def _save(self, learned: Sequence[tuple[Memory, str]], outdated: Sequence[str]) -> None:
        with self.memo_store._store.together():
            self.memo_store._forget(outdated)
            for memory, cues in learned:
                self.memo_store._save(memory, cues)

    def _tell(self, agent: ConversableAgent, text: str) -> None:
        if self.verbosity:
            notice(text, agent, "yellow")


def _is_request(message: MessageDict) -> bool:
    """Whether someone else says something here, rather than pass on what a tool or code gave."""
    if message.get("role") not in ("user", None) or has_calls(message) or is_call_result(message):
        return False
    text = content_text(message.get("content")).strip()
    return bool(text) and not is_stop_word(message) and not is_report(text)


def _with_notes(message: MessageDict, notes: list[str]) -> MessageDict:
    addition, content = "".join(f"\n\n{note}" for note in notes), message["content"]
    if isinstance(content, list):
        return message | {"content": [*content, {"type": "text", "text": addition}]}
    return message | {"content": f"{content}{addition}"}
