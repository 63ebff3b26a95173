"""`run`: one chat, with a hidden partner if no recipient is given.

Each run has a partner of its own, so runs of one agent can go side by side. The agent keeps the last one's history.
"""

import threading
import warnings
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from convo.agents._chat import ChatOptions, ChatResult, Opening, SummaryMethod, check_chat, refuse_output
from convo.agents._chat_lists import ChatQueue, check_queue, run_one
from convo.agents._stopping import without_closing_stop_word
from convo.agents._terms import Terms, terms_of
from convo.agents._toolbox import tools_in
from convo.io._feed import Feed, Outcome
from convo.runtime._chat import Group, members_of
from convo.runtime._context import context_of
from convo.runtime._drive import call_method
from convo.runtime._errors import MisuseError
from convo.runtime._messages import content_text, has_calls, is_call_result
from convo.tools._tool import described_schema

if TYPE_CHECKING:
    from convo.agents._output import OutputForm

_KEYWORDS = (
    *("recipient", "clear_history", "silent", "cache", "max_turns", "summary_method", "summary_args", "message"),
    *("executor_kwargs", "tools", "user_input", "msg_to", "output_type", "yield_on", "carryover"),
)
_ELSEWHERE = {
    "context_variables": "Give them to the agent, or to its pattern.",
    "functions": "Pass them as tools=, or give them to the agent.",
    "response_format": "Pass the class as output_type=.",
}
_WITH_MORE_TO_SAY = ("default_auto_reply", "llm_config")

_changing_partners = threading.Lock()


def respond(
    agent: Any,
    make_agent: Callable[..., Any],
    /,
    recipient: Any = None,
    clear_history: bool = True,
    silent: bool | None = False,
    cache: Any = None,
    max_turns: int | None = None,
    summary_method: SummaryMethod = "last_msg",
    summary_args: Mapping[str, Any] | None = None,
    message: Opening = None,
    executor_kwargs: Mapping[str, Any] | None = None,
    tools: Any = None,
    user_input: bool = False,
    msg_to: str = "agent",
    *,
    output_type: Any = None,
    **context: Any,
) -> Feed:
    """The feed of a run that has not started. Mistakes in the arguments are raised here, in the caller."""
    if isinstance(recipient, str | dict):
        if message is not None:
            raise MisuseError("The task is given twice. Pass it first or as message=..., and any recipient first.")
        recipient, message = None, recipient
    _check_keywords(context, is_used=callable(message) or recipient is not None)
    form = output_form(output_type)
    options = ChatOptions(clear_history, silent, cache, max_turns, summary_method, summary_args, message, context)
    if recipient is not None:
        if tools or executor_kwargs:
            warnings.warn("With a recipient, run ignores tools and executor_kwargs. Register the tools.", stacklevel=3)
        check_chat(agent, recipient, options)
        queue = recipient if isinstance(recipient, Group) else (agent, recipient)  # whose history it uses
        return Feed(partial(_talk, agent, recipient, options, form), queue=queue, takes_turns=True)
    if msg_to not in ("agent", "user"):
        raise MisuseError(f"msg_to is 'agent' or 'user', not {msg_to!r}.")
    is_group = isinstance(agent, Group)
    if is_group and user_input:
        raise MisuseError("A group asks a person through a member. Give it a user agent, and leave out user_input.")
    if (rules := vars(agent).get("handoffs")) and getattr(rules, "_targets", list)():
        warnings.warn(f"{agent.name}'s handoffs apply only in a pattern. Run its pattern's manager().", stacklevel=3)
    partner = _new_partner(agent, make_agent, executor_kwargs or {}, user_input=user_input)
    partner._stop_rules.ends_on_answer &= msg_to == "agent"
    extra = tools_in(tools)
    if extra:
        agent._check_takes_tools()
        for tool in extra:
            described_schema(tool)  # now, so that a missing type hint shows now
    partner._chat_terms = Terms(extra, form.model if form and not user_input else None)
    check_chat(partner, agent, options)
    talk = partial(_talk_alone, agent, partner, msg_to == "user", options, form)
    return Feed(talk, queue=agent, takes_turns=is_group or not clear_history)  # a group has only one conversation


def respond_in_order(chat_queue: ChatQueue) -> list[Feed]:
    check_queue(chat_queue)
    feeds: list[Feed] = []
    results: dict[int, ChatResult] = {}

    async def talk(position: int, chat: Mapping[str, Any]) -> Outcome:
        result = results[position] = await run_one(chat, dict(results))
        return await outcome_of(result, chat["sender"], chat["recipient"], None, start=0)

    for position, chat in enumerate(chat_queue):
        feeds.append(Feed(partial(talk, position, chat), feeds[-1] if feeds else None))
    return feeds


def partner_of(agent: Any, make_agent: Callable[..., Any]) -> Any:
    """The peer whose history a run with `clear_history=False` goes on from."""
    if agent._run_partner is None:
        agent._run_partner = _new_partner(agent, make_agent, {}, user_input=False)
    return agent._run_partner


def output_form(output_type: Any) -> "OutputForm | None":
    if output_type in (None, str):
        return None
    from convo.agents._output import OutputForm

    return OutputForm(output_type)


async def outcome_of(
    result: ChatResult, sender: Any, recipient: Any, form: "OutputForm | None", start: int, cache: Any = None
) -> Outcome:
    """`start` is where this chat's opening is in the history, which may hold earlier chats."""
    speaker = _last_speaker(result, sender, recipient)
    context = context_of(recipient if isinstance(recipient, Group) or terms_of(sender) else sender)
    if not (answer := _answer_in(result, sender, recipient, start)):
        reason = f"it ended with stop_reason {result.stop_reason!r}"
        return Outcome(result, speaker.name, context, partial(refuse_output, form.name if form else "answer", reason))
    writers = [speaker, recipient, sender, *members_of(recipient)]
    output = await form.read(answer, result, writers, cache) if form else lambda: answer
    return Outcome(result, speaker.name, context, output)


def _answer_in(result: ChatResult, sender: Any, recipient: Any, start: int) -> str:
    """The last reply that says something, from neither the user nor a tool. A chat cut off among its calls has none."""
    said, terms = result.chat_history[start + 1 :], terms_of(recipient)
    if said and (has_calls(said[-1]) or is_call_result(said[-1])) and result.stop_reason != "terminated":
        return ""
    # The user is the side with no model. If neither has one, it is the side that began.
    user = next((side for side in (sender, recipient) if not getattr(side, "client", None)), None)
    names = {each.name for each in (user, getattr(terms, "user", None)) if each}
    for message in reversed(terms.without_handoffs(said) if terms else said):
        is_reply = not (has_calls(message) or is_call_result(message) or message.get("name") in names)
        if is_reply and (text := without_closing_stop_word(content_text(message.get("content")))):
            return text
    return ""


def _new_partner(agent: Any, make_agent: Callable[..., Any], settings: Mapping[str, Any], *, user_input: bool) -> Any:
    name = "requester" if "user" in (each.name for each in (agent, *members_of(agent))) else "user"
    usual = {"name": name, "llm_config": False, "human_input_mode": "ALWAYS" if user_input else "NEVER"}
    partner = make_agent(**usual | {"parallel_tools": agent.parallel_tools, **settings})
    partner._stop_rules.ends_on_answer = not user_input and not any(map(settings.get, _WITH_MORE_TO_SAY))
    return partner


async def _talk_alone(
    agent: Any, partner: Any, agent_begins: bool, options: ChatOptions, form: "OutputForm | None"
) -> Outcome:
    with _changing_partners:
        if not options.clear_history and (earlier := agent._run_partner) is not None:
            agent._mailbox.history(partner).extend(agent._mailbox.history(earlier))
            partner._mailbox.history(agent).extend(earlier._mailbox.history(agent))
    sender, recipient = (agent, partner) if agent_begins else (partner, agent)
    try:
        return await _talk(sender, recipient, options, form)
    finally:
        with _changing_partners:
            if agent._run_partner is not None:
                agent._forget_peer(agent._run_partner)
            agent._run_partner = partner


async def _talk(sender: Any, recipient: Any, options: ChatOptions, form: "OutputForm | None") -> Outcome:
    start = 0 if options.clear_history else len(sender._history_of_chat(recipient))
    named = {name: getattr(options, name) for name in ChatOptions.__match_args__ if name != "context"}
    chat: Awaitable[ChatResult] = call_method(sender, "initiate_chat", recipient, **named, **options.context)
    return await outcome_of(await chat, sender, recipient, form, start, options.cache)


def _last_speaker(result: ChatResult, sender: Any, recipient: Any) -> Any:
    if isinstance(recipient, Group):
        return recipient._last_speaker or sender
    name = result.chat_history[-1].get("name") if result.chat_history else sender.name
    if name in (sender.name, recipient.name):
        return sender if name == sender.name else recipient
    return sender if len(result.chat_history) % 2 else recipient  # a call has no name, and the two take turns


def _check_keywords(context: Mapping[str, Any], *, is_used: bool) -> None:
    """`is_used` says whether a function or an override of the program's may be reading keywords of its own."""
    for name in context.keys() - {"carryover"}:
        import difflib

        if name in _ELSEWHERE and not is_used:
            raise TypeError(f"run has no keyword {name!r}. {_ELSEWHERE[name]}")
        if meant := difflib.get_close_matches(name, _KEYWORDS, n=1, cutoff=0.9 if is_used else 0.7):
            advice = "Only run_iter takes it." if name == "yield_on" else f"Did you mean {meant[0]!r}?"
            raise TypeError(f"run has no keyword {name!r}. {advice}")
        if not is_used:
            warnings.warn(f"run has no keyword {name!r}, and nothing reads it.", stacklevel=4)
