"""The ways to choose a group's next speaker: by who can run a call, by asking a person, and by asking a model."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Protocol

from convo.agents._model import plain_answer
from convo.agents._person import person_behind
from convo.agents._protocols import Agent
from convo.io._transcript import notice, say
from convo.models._reasoning import after_stored_reasoning
from convo.models._wire import wire_name
from convo.runtime._messages import MessageDict, as_prose, called_functions, content_text

SELECTOR = (
    "You chair a conversation and decide who speaks next. These are the participants:\n"
    "{roles}\n\n"
    "You will be shown the conversation so far. Your answer is always one name from {agentlist} and nothing else."
)
ASK = "Who should speak next? Answer with exactly one name from {agentlist}."
ASK_AFTER_SEVERAL = "That answer names several participants. Give only the one who should speak next, from {agentlist}."
ASK_AFTER_NONE = "That answer names no participant. Give one name, spelt exactly as in {agentlist}."
INTRODUCTION = "This conversation has the following participants:"

_MANUAL_TRIES = 3
_NAMES_CACHED = 4096
_LATIN = "A-Za-z0-9_"
_LETTER = re.compile(r"[^\s_-]")  # anything but what may part the words of a name


class SelectorSettings(Protocol):
    """What a group says about how its selector is asked."""

    max_retries_for_selecting_speaker: int
    role_for_select_speaker_messages: str
    select_speaker_auto_multiple_template: str
    select_speaker_auto_none_template: str
    select_speaker_auto_verbose: bool
    select_speaker_transform_messages: Any

    def select_speaker_msg(self, agents: list[Agent] | None = None) -> str: ...

    def select_speaker_prompt(self, agents: list[Agent] | None = None) -> str | None: ...

    def _mentioned_agents(self, message_content: Any, agents: list[Agent] | None = None) -> dict[str, int]: ...


async def ask_person(selector: Any, agents: list[Agent]) -> Agent | None:
    menu = "\n".join(f"{number}: {agent.name}" for number, agent in enumerate(agents, 1))
    say(f"Who speaks next?\n{menu}")
    by_answer = {agent.name: agent for agent in agents} | {str(n): agent for n, agent in enumerate(agents, 1)}
    for _ in range(_MANUAL_TRIES):
        answer = (
            await person_behind(selector).ask("Type a number, or press Enter to leave it to the group: ") or ""
        ).strip()
        if answer in by_answer or answer in ("", "q"):
            return by_answer.get(answer)
        say(f"That is not a number from 1 to {len(agents)}.")
    return None


async def ask_model(
    group: SelectorSettings, selector: Any, client: Any, history: list[MessageDict], agents: list[Agent]
) -> Agent | None:
    """None if it never names exactly one agent."""
    if group.select_speaker_transform_messages is not None:
        history = group.select_speaker_transform_messages._transform_messages(history)
    role, names = group.role_for_select_speaker_messages, [agent.name for agent in agents]
    request = [{"role": "system", "content": group.select_speaker_msg(agents)}]
    request += [message | {"role": "user"} for message in as_prose(history)]
    if (prompt := group.select_speaker_prompt(agents)) is not None:
        request.append({"role": role, "content": prompt})
    for _ in range(1 + (group.max_retries_for_selecting_speaker or 0)):
        answer = await plain_answer(selector, request, client=client)
        found = named_in(group, answer, agents)
        if group.select_speaker_auto_verbose:
            notice(f"The selector answered {answer!r}, which names {list(found) or 'nobody'}.", color="green")
        if len(found) == 1:
            return agents[names.index(next(iter(found)))]
        again = group.select_speaker_auto_multiple_template if found else group.select_speaker_auto_none_template
        exchange = [{"role": "assistant", "content": answer}, {"role": role, "content": again.format(agentlist=names)}]
        request = request + exchange
    return None


def named_in(group: SelectorSettings, answer: Any, agents: list[Agent]) -> dict[str, int]:
    """The agents that a selector's answer names. Case counts only if some name is there in its own case."""
    if found := group._mentioned_agents(answer, agents):
        return found
    # Asked again with the names spelt properly, since an override may be there to rule some out.
    names = mentions(answer, [agent.name for agent in agents], re.IGNORECASE)
    return group._mentioned_agents(", ".join(names.elements()), agents) if names else {}


def tool_runners(message: MessageDict, agents: list[Agent], last_speaker: Agent) -> list[Agent]:
    """Who should answer the calls in a message, if it has any."""
    if not (calls := called_functions(message)):
        return []
    wanted = {call.get("name") for call in calls}
    equipped: list[Any] = [agent for agent in agents if getattr(agent, "function_map", None)]
    if complete := [agent for agent in agents if _runs_all(agent, [call.get("name") for call in calls])]:
        return complete
    if owners := [agent for agent in equipped if wanted & agent.function_map.keys()]:
        # One of them answers for all, so it must be one who asks a person, if any does.
        return [max(owners, key=lambda agent: agent.human_input_mode == "ALWAYS")]
    if equipped or getattr(last_speaker, "client", None):
        return equipped[:1] or [last_speaker]  # anyone can tell a model that it made the tool up
    raise ValueError(
        f"No agent in the group can run {', '.join(map(str, wanted))}. Register it for execution with one."
    )


def _runs_all(agent: Any, names: list[Any]) -> bool:
    if hasattr(agent, "can_execute_function"):
        return bool(agent.can_execute_function(names))
    return set(names) <= (getattr(agent, "function_map", None) or {}).keys()


def mentions(said: Any, names: Sequence[str], flags: re.RegexFlag = re.NOFLAG) -> Counter[str]:
    """How often each name occurs in a message or its content, however spaced. One inside a longer word does not."""
    answer = content_text(said["content"] if isinstance(said, dict) else said)
    text = unicodedata.normalize("NFKC", after_stored_reasoning(answer))
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), text).replace("\\", "")
    text = re.sub(r"(?<!\w)_+|_+(?!\w)", " ", text)  # Markdown's emphasis
    if exact := [name for name in names if name == answer.strip()]:
        return Counter(exact[:1])
    counts: Counter[str] = Counter()
    last_start = last_end = -1
    for start, _, end, name in sorted(_occurrences(text, sorted(names, key=len, reverse=True), flags)):
        # Of names that overlap, the first counts, and then the longest.
        if start >= last_end and (start, end) != (last_start, last_end):
            counts[name] += 1
            last_start, last_end = start, end
    return counts


def _occurrences(text: str, names: Sequence[str], flags: re.RegexFlag) -> Iterator[tuple[int, int, int, str]]:
    """Yield the start, the name's place in `names`, the end and the name, for each match.

    One pattern of all the names would try each at every character. So a name is tried only where its letters are.
    """
    letters, places = _letters(text), [each.start() for each in _LETTER.finditer(text)]
    for rank, name in enumerate(names):
        starts: set[int] = set()
        for wanted, lead in _spellings(name):
            at = -1
            while wanted and (at := letters.find(wanted, at + 1)) >= 0:
                starts.update(range(max(places[at] - lead, 0), places[at] + 1))
            if not wanted:
                starts.update(range(len(text) + 1))
        for start in starts:
            if found := _compiled(name, flags).match(text, start):
                yield start, rank, found.end(), name


def _letters(text: str) -> str:
    """One character for each `_LETTER`, which is the same for any two that `re.IGNORECASE` takes as equal."""
    return "".join([each.lower()[0].upper()[0] for each in _LETTER.findall(text)])


@lru_cache(maxsize=_NAMES_CACHED)
def _spellings(name: str) -> list[tuple[str, int]]:
    """For each way to write a name: its letters, and how many characters may come before the first."""
    spellings = [unicodedata.normalize("NFKC", name), *([] if name.isascii() else [wire_name(name)])]
    return [(_letters(each), first.start() if (first := _LETTER.search(each)) else 0) for each in spellings]


@lru_cache(maxsize=_NAMES_CACHED)
def _compiled(name: str, flags: re.RegexFlag) -> re.Pattern[str]:
    return re.compile(_pattern(name), flags)


def _pattern(name: str) -> str:
    words = re.split(r"[\s_-]+", unicodedata.normalize("NFKC", name).strip("_ "))
    spelt = r"[\s_-]?".join(map(re.escape, words))
    # Scripts without spaces have no word boundaries, so only a Latin end needs one.
    before = f"(?<![{_LATIN}])" if name[:1].isascii() else ""
    after = f"(?![{_LATIN}])" if name[-1:].isascii() else ""
    return (
        f"{re.escape(wire_name(name))}(?![{_LATIN}])|{before}{spelt}{after}"
        if not name.isascii()
        else f"{before}{spelt}{after}"
    )
