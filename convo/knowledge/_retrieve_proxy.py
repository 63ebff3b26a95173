"""`RetrieveUserProxyAgent`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from convo.agents._chat import ChatResult
from convo.agents._conversable import HumanInputMode
from convo.agents._protocols import Agent
from convo.agents._replies import AFTER_THE_TERMINATION_CHECK, PASS, Verdict, built_in
from convo.agents._stopping import is_stop_word
from convo.agents._user_proxy import UserProxyAgent
from convo.io._transcript import is_silent, notice
from convo.journal import step
from convo.knowledge._index import Index
from convo.knowledge._prompts import Document, prompt_for, quoted, wants_more
from convo.knowledge._recorded import as_step
from convo.knowledge._settings import parse_settings
from convo.runtime._chat import current_chat
from convo.runtime._drive import is_replaced, run_async, run_sync
from convo.runtime._errors import MisuseError
from convo.runtime._messages import MessageDict, Reply, as_dict, content_text, has_calls

_USUAL_RESULTS = 20
_MOST_ROUNDS = 10  # a search by meaning never runs out of passages
_MOST_INQUIRIES = 1_000

Hits = list[tuple[Document, float | None]]


@dataclass(slots=True)
class _Inquiry:
    """One question, and what the model has been shown for it."""

    problem: str
    n_results: int
    search_string: str
    shown: list[Document] = field(default_factory=list)
    rounds: int = 0
    prompt: str = ""


class RetrieveUserProxyAgent(UserProxyAgent):
    """Asks a question along with the passages of `retrieve_config["docs_path"]` that bear on it.

    Start with `initiate_chat(assistant, problem="...")`. A reply of UPDATE CONTEXT gets the next passages, and by
    default any other reply with no code or call to run ends the chat.
    """

    def __init__(
        self,
        name: str = "RetrieveChatAgent",
        human_input_mode: HumanInputMode | None = None,
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        retrieve_config: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, is_termination_msg or self._is_answer, human_input_mode=human_input_mode, **kwargs)
        self._settings = parse_settings(retrieve_config)
        self._index = Index(self._settings)
        self._inquiries: dict[int | None, _Inquiry] = {}  # by chat, as several may be going on
        self.customized_prompt = self._settings.customized_prompt
        self.customized_answer_prefix = self._settings.customized_answer_prefix
        self.update_context = self._settings.update_context
        # Programs read and set these, so they keep AutoGen's names.
        self._retrieve_config = dict(retrieve_config or {})
        self._results: Any = []
        self._doc_ids: list[str] = []
        self._doc_contents: list[str] = []
        self._reply_order.insert(AFTER_THE_TERMINATION_CHECK, RetrieveUserProxyAgent._generate_retrieve_user_reply)

    @staticmethod
    def message_generator(sender: "RetrieveUserProxyAgent", recipient: Agent | None, context: Mapping[str, Any]) -> str:
        """The opening for `context["problem"]`, with up to `n_results` passages that hold `search_string`."""
        return run_sync(_open(sender, recipient, context))

    def retrieve_docs(self, problem: str, n_results: int = _USUAL_RESULTS, search_string: str = "") -> Any:
        """The best passages, as (document, distance) pairs, which are also left in `_results[0]`.

        To search a database of your own, override this, and return the same or set `_results`.
        """
        self._results = [step(self._search, problem, n_results, search_string, name="retrieve", idempotent=True)]
        return self._results[0]

    def generate_init_message(self, message: Reply = None, **kwargs: Any) -> Reply:
        return run_sync(self._first_message(message, kwargs))

    async def a_generate_init_message(self, message: Reply = None, **kwargs: Any) -> Reply:
        return await run_async(self._first_message(message, kwargs))

    async def a_initiate_chat(self, recipient: Agent, *args: Any, **kwargs: Any) -> ChatResult:
        if kwargs.get("message") is RetrieveUserProxyAgent.message_generator:
            kwargs["message"] = _open  # which does not hold up the event loop while it indexes
        return await super().a_initiate_chat(recipient, *args, **kwargs)

    # AutoGen's recipe for retrieval as a tool calls these two.

    def _check_update_context(self, message: MessageDict | str) -> tuple[bool, bool]:
        """Whether a reply asks for other passages, and whether it lacks the prefix of a final answer."""
        text, prefix = content_text(as_dict(message).get("content")), self.customized_answer_prefix
        return wants_more(text), prefix.upper() not in text.upper()

    def _generate_retrieve_user_reply(
        self, messages: list[MessageDict] | str | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        given = [as_dict(messages)] if isinstance(messages, str) else self._messages_for(messages, sender)
        return run_sync(self._next_passages(given, sender, config))

    async def _first_message(self, message: Reply, context: Mapping[str, Any]) -> Reply:
        if message is None and context.keys() & {"problem", "question", "query"}:  # _open says which it takes
            message = await _open(self, None, context)
        return await self._opening(message, context)

    def _is_answer(self, message: MessageDict) -> bool:
        if is_stop_word(message):
            return True
        return not (has_calls(message) or self._unanswered(message) or self._code_runner.can_run(message))

    def _unanswered(self, message: MessageDict) -> _Inquiry | None:
        if not self.update_context or has_calls(message):
            return None
        asks, lacks_prefix = self._check_update_context(message)
        if not asks and (not lacks_prefix or self._code_runner.can_run(message)):
            return None
        return self._inquiries.get(_chat_id()) or self._inquiries.get(None)

    async def _next_passages(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        if not messages or (inquiry := self._unanswered(messages[-1])) is None:
            return PASS
        reply, earlier_prompt = content_text(messages[-1].get("content")), inquiry.prompt
        # A partial answer is a lead to follow up, and stays in view. Passages that were of no use do not.
        query = inquiry.problem if wants_more(reply) else f"{reply}\n{inquiry.problem}"
        if inquiry.rounds >= _MOST_ROUNDS or not await self._next_round(inquiry, query):
            notice("THERE ARE NO MORE PASSAGES TO GIVE.", self)
            return True, None
        if wants_more(reply) and sender is not None and not hasattr(sender, "_members"):
            _withdraw(earlier_prompt, self, sender)
            _withdraw(earlier_prompt, sender, self)
        return True, inquiry.prompt

    async def _next_round(self, inquiry: _Inquiry, query: str) -> bool:
        """Write the prompt with the best passages that are not yet shown. Returns whether there were any."""
        wanted = len(inquiry.shown) + inquiry.n_results
        hits = await as_step("retrieve", self._hits, query, wanted, inquiry.search_string)
        self._results = [[tuple(hit) for hit in hits]]
        settings, seen = self._settings, {document["content"] for document in inquiry.shown}
        chosen: list[Document] = []
        room = settings.context_tokens
        for document, _ in hits:
            if document["content"] in seen:
                continue
            room -= settings.count(quoted(document))
            if len(chosen) == inquiry.n_results or (room < 0 and chosen):
                break
            chosen.append(document)
            seen.add(document["content"])
        inquiry.shown += chosen
        inquiry.rounds += 1
        inquiry.prompt = prompt_for(
            inquiry.problem,
            chosen,
            task=settings.task,
            template=self.customized_prompt,
            prefix=self.customized_answer_prefix,
            may_update=self.update_context,
        )
        self._doc_ids = [document["id"] for document in inquiry.shown]
        self._doc_contents = [document["content"] for document in inquiry.shown]
        return bool(chosen)

    def _hits(self, problem: str, n_results: int, search_string: str) -> Hits:
        if not is_replaced(self, RetrieveUserProxyAgent, "retrieve_docs"):
            return self._search(problem, n_results, search_string)
        returned = self.retrieve_docs(problem, n_results, search_string)
        return _plain_hits(self._results if returned is None else [returned])

    def _search(self, problem: str, n_results: int, search_string: str) -> Hits:
        passages = self._index.search(problem, n_results, search_string, quiet=is_silent(self))
        return [
            ({"id": str(p.id), "content": p.text, "metadata": {"source": p.source, **p.metadata}}, p.distance)
            for p in passages
        ]


async def _open(sender: RetrieveUserProxyAgent, recipient: Agent | None, context: Mapping[str, Any]) -> str:
    problem, n_results = context.get("problem"), context.get("n_results", _USUAL_RESULTS)
    if not isinstance(problem, str) or not problem.strip():
        raise MisuseError('Give the question as text, as in initiate_chat(assistant, problem="...").')
    if not isinstance(n_results, int) or n_results < 1:
        raise MisuseError(f"n_results must be a whole number above 0, not {n_results!r}.")
    inquiry = _Inquiry(problem, n_results, context.get("search_string") or "")
    await sender._next_round(inquiry, problem)
    vars(sender).update(problem=problem, n_results=n_results)  # programs ask whether these exist
    sender._inquiries[_chat_id()] = inquiry
    if len(sender._inquiries) > _MOST_INQUIRIES:
        sender._inquiries.pop(next(iter(sender._inquiries)), None)
    return inquiry.prompt


built_in(RetrieveUserProxyAgent._next_passages, RetrieveUserProxyAgent._generate_retrieve_user_reply)


def _chat_id() -> int | None:
    chat = current_chat()
    return chat.id if chat else None


def _withdraw(prompt: str, agent: Any, peer: Agent) -> None:
    """Take a prompt, and all that followed it, out of a history. What came before stays."""
    history = agent._mailbox.history(peer) if hasattr(agent, "_mailbox") else []
    for position in reversed(range(len(history))):
        if content_text(history[position].get("content")) == prompt:
            del history[position:]
            return


def _plain_hits(results: Any) -> Hits:
    """What an override left in `_results`: pairs for each query, or Chroma's columns."""
    if isinstance(results, Mapping):
        columns = {"id": "ids", "content": "documents", "metadata": "metadatas"}
        present = {key: results[name][0] for key, name in columns.items() if results.get(name)}
        results = [[(dict(zip(present, row, strict=True)), None) for row in zip(*present.values(), strict=True)]]
    return [
        (
            {"id": str(document.get("id", "")), "content": document["content"], "metadata": document.get("metadata")},
            None if distance is None else float(distance),
        )
        for document, distance in next(iter(results), ())
    ]
