"""Asks a model what a message teaches."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, field_validator

from convo.knowledge._memories import Memory
from convo.runtime._messages import content_text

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


class Fact(BaseModel):
    text: str
    cues: str = ""

    @field_validator("cues", mode="before")
    @classmethod
    def _as_text(cls, cues: Any) -> Any:
        return ", ".join(map(str, cues)) if isinstance(cues, list) else cues or ""


class Function(BaseModel):
    name: str
    description: str = ""
    code: str


class Lesson(BaseModel):
    facts: list[Fact] = []
    outdated: list[str] = []
    functions: list[Function] = []

    @field_validator("facts", mode="before")
    @classmethod
    def _bare_text_will_do(cls, facts: Any) -> Any:
        return [{"text": each} if isinstance(each, str) else each for each in facts] if type(facts) is list else facts


async def lesson_in(message: str, known: Sequence[Memory], agent: Any, client: Any) -> Lesson | None:
    """None if the model's reply cannot be understood."""
    from convo.models._wrapper import ask

    listed = "".join(f"{memory.id}: {memory.text}\n" for memory in known)
    shown = (f"Known already:\n{listed}\n" if listed else "") + f"The message:\n{message}"
    request = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": shown}]
    bare: dict[str, Any] = dict.fromkeys(("response_format", "tools", "tool_choice", "functions", "function_call"))
    reply = await ask(client, request, agent=agent, cache=agent.client_cache, stream=False, **bare)
    text = content_text(reply.get("content")).rpartition("</think>")[2]
    try:
        found, _ = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))
        return Lesson.model_validate({key: value for key, value in found.items() if value is not None})
    except (ValueError, RecursionError):
        return None
