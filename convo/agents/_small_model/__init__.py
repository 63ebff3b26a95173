"""The assistant's prompt for very small models, which lose their way in a long one.

Such a model copies what it sees. So it gets one example, of the very step that it is to take, as turns rather than
inside the system message; and it never sees its own failed script, which it would only write again. Even a changed word
changes answers: measure the solve rate after any edit, and see `PROMPT_EDITION`. Each edition has a module.
"""

import re
from pathlib import Path
from typing import Any

from convo.runtime._gate import prompt_edition
from convo.runtime._messages import MessageDict

_SMALL_MODEL_BILLIONS = 2
_SIZE_IN_NAME = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)([bm])(?![a-z0-9])")


def wants_compact_prompt(entry: Any) -> bool:
    """Whether a config entry calls for this prompt: by its setting, or else by the size in its model's name."""
    if entry.compact_prompt is not None:
        return bool(entry.compact_prompt)
    if entry.tools or entry.functions:  # the example would talk the model out of calling them
        return False
    sizes = _SIZE_IN_NAME.findall(entry.model.lower().replace("_", "-"))
    # "-1M" in a name is the length of the context, and no chat model has under 100 million parameters.
    billions = [float(n) / (1000 if unit == "m" else 1) for n, unit in sizes if unit == "b" or float(n) >= 100]
    return entry.api_type == "local" or 0 < max(billions, default=0) <= _SMALL_MODEL_BILLIONS


async def compact_request(messages: list[MessageDict], sender: Any) -> list[MessageDict]:
    """The whole request, in the edition that the current run began with."""
    from convo.agents._small_model._edition_1 import first_edition_request
    from convo.agents._small_model._edition_2 import second_edition_request, with_opening_noted
    from convo.agents._small_model._edition_3 import third_edition_request

    folder = getattr(getattr(sender, "code_executor", None), "work_dir", None)
    turns, work_dir, edition = list(messages), Path(folder) if folder else None, prompt_edition()
    if edition >= 3:
        return await third_edition_request(turns, work_dir)
    turns = await with_opening_noted(turns, work_dir)
    return first_edition_request(turns) if edition == 1 else second_edition_request(turns)
