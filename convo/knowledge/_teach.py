"""Teaching: before each reply, an agent recalls what is relevant and asks a model what the new message teaches."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from inspect import signature
from typing import Any

from pydantic import BaseModel, field_validator

from convo.agents._autogen_members import warn_of_unused_overrides
from convo.agents._chat import CARRYOVER_HEADING
from convo.agents._conversable import MODEL_REPLIES, ConversableAgent, HumanInputMode
from convo.agents._model import ConfigArgument, client_for
from convo.agents._protocols import Agent
from convo.agents._replies import PASS, EngineReply, Verdict
from convo.agents._stopping import is_stop_word
from convo.agents.capabilities._protocols import AgentCapability
from convo.coding._config import executor_if_chosen
from convo.io._transcript import notice
from convo.journal import step
from convo.knowledge._embedders import EmbedderChoice, embedder_for
from convo.knowledge._memories import Memory, MemoStore, make_fact
from convo.knowledge._retrieve import RetrieveUserProxyAgent
from convo.knowledge._skills import function_schema, reply_with_skills
from convo.knowledge._store import run_as_step
from convo.runtime._code_report import is_report
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import MessageDict, content_text, has_calls, is_call_result

INSTRUCTIONS = """\
You keep an assistant's long-term memory. Do not answer the message that you are shown. Note what it teaches that \
will still matter in other conversations: facts, preferences, advice, skills. Questions, small talk and one-off \
requests teach nothing. Reply with only a JSON object, leaving out whatever does not apply, so {} for nothing:

{"facts": [{"text": "...", "cues": "..."}], "outdated": ["id"], "functions": [{"name": "...", "description": "...", \
"code": "..."}]}

facts: each is one statement that makes sense alone, in the message's language. Its cues are the words, synonyms \
included, of the questions or tasks that it will help with. Leave out what is known already.
outdated: the ids of known items that the message corrects or asks to have forgotten.
functions: only if the message teaches a skill that code can carry out. The code is Python that stands alone and \
defines a function of that name, with type hints, which takes JSON values and returns its result. Use the name that \
the message gives, if any."""

_MAX_FUNCTIONS = 20  # offered in one request
_SAMPLE_FACTS = ("The ferry to the island leaves at nine.", "Reports should open with a summary of three lines.")

_SYSTEM_MESSAGE = (
    "You are an assistant with a long-term memory: the facts and functions that you are taught are kept for later "
    "chats. Use what you remember, and call a learned function whenever one fits the request. "
    "When you have dealt with the request, end your message with TERMINATE."
)


class Teachability(AgentCapability):
    """Lets an agent keep the facts and functions that it is taught, for later chats and other processes.

    Each message that the agent answers costs one more model call, which picks out what to remember.

    The model is offered all learned functions up to 20, and beyond that the best matches and the newest. A registered
    tool of the same name wins. A function gets its arguments as JSON. Its call shows in the transcript and in events,
    but not in `chat_history`.

    A file of memories that is damaged, or is from a newer convo, is left as it is.

    Args:
        verbosity: Above 0, what is recalled and learned is printed.
        reset_db: Whether to erase all the memories now.
        path_to_db_dir: The folder of the memories. The default is `memories` in convo's home folder.
        recall_threshold: With an `embedding_model`, facts nearer than this squared distance (0 to 4) are recalled,
            besides those that match by keyword.
        max_num_retrievals: The most facts to recall for one message.
        llm_config: The model that picks out what to remember. The default is the agent's own.
        embedding_model: "all-MiniLM-L6-v2", a config entry for an embeddings endpoint, or a function from texts to
            vectors. Without one, recall is by keyword only.
        code_execution_config: Where learned functions run. By default they run where the chat's other code does.

    Raises:
        ConfigError: If an argument is invalid.
        StoreError: If the file of memories cannot be used.

    Example:
        ```python
        assistant = ConversableAgent("assistant", llm_config=llm_config)
        teachability = Teachability(path_to_db_dir="./memories")
        teachability.add_to_agent(assistant)
        teachability.remember("Reports open with a summary of three lines.")
        ```
    """

    def __init__(
        self,
        verbosity: int | None = 0,
        reset_db: bool | None = False,
        path_to_db_dir: str | os.PathLike[str] | None = None,
        recall_threshold: float = 1.5,
        max_num_retrievals: int = 10,
        llm_config: ConfigArgument = None,
        *,
        embedding_model: EmbedderChoice = None,
        code_execution_config: Mapping[str, Any] | None = None,
    ) -> None:
        warn_of_unused_overrides(type(self))
        if not isinstance(max_num_retrievals, int) or not isinstance(recall_threshold, int | float):
            raise ConfigError("max_num_retrievals must be a whole number, and recall_threshold a number.")
        if not isinstance(code_execution_config, Mapping | None):
            raise ConfigError('code_execution_config is None or a dict, such as {"use_docker": True}.')
        executor_if_chosen(code_execution_config or {})  # reports a bad config now, not at the first call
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
        """Make `agent` recall and learn each time that its model is about to reply.

        Raises:
            MisuseError: If neither the agent nor this object has a model, or the agent has this object already.
        """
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
        """Return every fact and function, oldest first. A function's `id` is its name."""
        return self.memo_store._all()

    # These three are journal steps. If a resumed run repeated one, it could undo later learning, which is not redone.

    def remember(self, text: str) -> Memory:
        """Store `text` as a fact, with no model call, and return its `Memory`.

        Raises:
            MisuseError: If the text is empty.
        """
        if not isinstance(text, str) or not text.strip():
            raise MisuseError(f"A fact is some text, not {text!r}.")
        step(self.memo_store.add_input_output_pair, "", text, name="remember", idempotent=True, key="memory")
        return make_fact(text)

    def forget(self, memory: Memory | str) -> None:
        """Erase `memory`, which is a `Memory` or its id.

        Raises:
            MisuseError: If there is no such memory.
        """
        name = memory.id if isinstance(memory, Memory) else str(memory)
        if not step(self.memo_store._forget, [name], name="forget", idempotent=True, key="memory"):
            raise MisuseError(f"Nothing is remembered under {name!r}. memories() lists what is.")

    def forget_all(self) -> None:
        """Erase every fact and function."""
        step(self.memo_store.reset_db, name="forget_all", idempotent=True, key="memory")

    def prepopulate_db(self) -> None:
        """Add two sample facts, for trying out recall."""
        for text in _SAMPLE_FACTS:
            self.remember(text)

    async def _reply(
        self, agent: ConversableAgent, messages: list[MessageDict], sender: Agent | None, config: Any
    ) -> Verdict:
        position = next((n for n in reversed(range(len(messages))) if _is_request(messages[n])), None)
        if position is None:
            return PASS
        request = content_text(messages[position]["content"])
        known = [Memory(**each) for each in await run_as_step("recall", self._recall, request)]
        notes: list[str] = []
        if position == len(messages) - 1 and not isinstance(sender, RetrieveUserProxyAgent):  # documents do not teach
            from_model = agent._mailbox.origin_of(messages[-1], sender).from_model
            known, notes = await self._learn(agent, request, known, takes_code=not from_model)
        if facts := [memory.text for memory in known if memory.code is None]:
            notes.insert(0, "What you remember from earlier chats:\n" + "\n".join(f"- {text}" for text in facts))
            self._notice_if_verbose(agent, f"RECALLED: {' | '.join(facts)}")
        if notes:
            messages = [*messages[:position], _with_notes(messages[position], notes), *messages[position + 1 :]]
        functions = [memory for memory in known if memory.code is not None]
        return await reply_with_skills(agent, messages, sender, functions, self._code_config)

    def _recall(self, query: str) -> list[dict[str, Any]]:
        facts = self.memo_store._facts_for(query, self.max_num_retrievals, self.recall_threshold)
        functions = self.memo_store._functions_for(query, _MAX_FUNCTIONS, self.recall_threshold)
        return [asdict(memory) for memory in (*facts, *functions)]

    async def _learn(
        self, agent: ConversableAgent, request: str, known: list[Memory], *, takes_code: bool
    ) -> tuple[list[Memory], list[str]]:
        """Learn from `request`. Return the updated `known`, and notes for the model on functions that were refused."""
        own_words = request.partition(CARRYOVER_HEADING)[0]  # a carryover may be any chat's output
        lesson = await _extract_lesson(own_words, known, agent, self._client or agent.client)
        if lesson is None:
            notice("NOTHING WAS LEARNED FROM THIS MESSAGE: THE MODEL'S NOTES WERE NOT THE JSON ASKED FOR.", agent)
            return known, []
        learned = [(make_fact(each.text), each.cues) for each in lesson.facts if each.text.strip()]
        notes = []
        for each in lesson.functions if takes_code else ():
            function = Memory(each.name, each.description or each.name, each.code)
            try:
                function_schema(function)
            except ValueError as error:
                notes.append(f"You could not learn the function {each.name}: {error}. Say so.")
            else:
                learned.append((function, ""))
        refused = {each.name for each in lesson.functions} - {memory.id for memory, _ in learned}
        outdated = [memory.id for memory in known if memory.id in lesson.outdated and memory.id not in refused]
        if learned or outdated:
            await run_as_step("learn", partial(self.memo_store._update, learned, outdated))
        for memory, _ in learned:
            self._notice_if_verbose(agent, f"LEARNED {memory.id}: {memory.text}")
        functions = {memory.id: memory for memory, _ in learned if memory.code}
        return [each for each in known if each.id not in (*outdated, *functions)] + list(functions.values()), notes

    def _notice_if_verbose(self, agent: ConversableAgent, text: str) -> None:
        if self.verbosity:
            notice(text, agent, "yellow")


def _is_request(message: MessageDict) -> bool:
    """Whether `message` is someone else's own words, rather than a tool call, a result or the stop word."""
    if message.get("role") not in ("user", None) or has_calls(message) or is_call_result(message):
        return False
    text = content_text(message.get("content")).strip()
    return bool(text) and not is_stop_word(message) and not is_report(text)


def _with_notes(message: MessageDict, notes: list[str]) -> MessageDict:
    addition, content = "".join(f"\n\n{note}" for note in notes), message["content"]
    if isinstance(content, list):
        return message | {"content": [*content, {"type": "text", "text": addition}]}
    return message | {"content": f"{content}{addition}"}


class TeachableAgent(ConversableAgent):
    """An agent that comes with a `Teachability`, which is its `teachability` attribute.

    Args:
        name: The agent's name.
        system_message: By default, it tells the model to use what it remembers.
        human_input_mode: When to ask a person, as for `ConversableAgent`.
        llm_config: The model that replies. It is required.
        analyzer_llm_config: The model that picks out what to remember. The default is that of `llm_config`.
        teach_config: Arguments for `Teachability`. It may also have `"prepopulate": True`, to add sample facts.
        **kwargs: Passed to `ConversableAgent`.

    Raises:
        ConfigError: If `teach_config` has an unknown key.
    """

    def __init__(
        self,
        name: str = "teachableagent",
        system_message: Any = _SYSTEM_MESSAGE,
        human_input_mode: HumanInputMode = "NEVER",
        llm_config: ConfigArgument = None,
        analyzer_llm_config: ConfigArgument = None,
        teach_config: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, system_message, human_input_mode=human_input_mode, llm_config=llm_config, **kwargs)
        self._client_for("be taught")
        options = {"llm_config": analyzer_llm_config, **(teach_config or {})}
        prepopulate, accepted = options.pop("prepopulate", False), signature(Teachability).parameters
        if unknown := [key for key in options if key not in accepted]:
            raise ConfigError(f"teach_config has no key {unknown[0]!r}. Its keys are: {', '.join(accepted)}.")
        self.teachability = Teachability(**options)
        self.teachability.add_to_agent(self)
        if prepopulate:
            self.teachability.prepopulate_db()

    def learn_from_user_feedback(self) -> None:
        """Do nothing, since each message is learned from as it arrives. Early AutoGen 0.2 programs call this."""

    def close_db(self) -> None:
        """Do nothing, since each memory is saved as it is learned. Early AutoGen 0.2 programs call this."""


class _Fact(BaseModel):
    text: str
    cues: str = ""

    @field_validator("cues", mode="before")
    @classmethod
    def _as_text(cls, cues: Any) -> Any:
        return ", ".join(map(str, cues)) if isinstance(cues, list) else cues or ""


class _Function(BaseModel):
    name: str
    description: str = ""
    code: str


class _Lesson(BaseModel):
    facts: list[_Fact] = []
    outdated: list[str] = []
    functions: list[_Function] = []

    @field_validator("facts", mode="before")
    @classmethod
    def _accept_plain_strings(cls, facts: Any) -> Any:
        return [{"text": each} if isinstance(each, str) else each for each in facts] if type(facts) is list else facts


async def _extract_lesson(message: str, known: Sequence[Memory], agent: Any, client: Any) -> _Lesson | None:
    """Ask the model what `message` teaches. Return None if its reply is not the JSON that was asked for."""
    from convo.models._reasoning import after_stored_reasoning
    from convo.models._wrapper import ask

    listed = "".join(f"{memory.id}: {memory.text}\n" for memory in known)
    shown = (f"Known already:\n{listed}\n" if listed else "") + f"The message:\n{message}"
    request = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": shown}]
    without_tools: dict[str, Any] = dict.fromkeys(
        ("response_format", "tools", "tool_choice", "functions", "function_call")
    )
    reply = await ask(client, request, agent=agent, cache=agent.client_cache, stream=False, **without_tools)
    text = after_stored_reasoning(content_text(reply.get("content")))
    try:
        found, _ = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))
        return _Lesson.model_validate({key: value for key, value in found.items() if value is not None})
    except (ValueError, RecursionError):
        return None
