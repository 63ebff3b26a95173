"""Shortens a request that overflowed the model's context. The system message and the task always stay."""

import itertools

from convo.runtime._messages import MessageDict, is_call_result, size_of

_MIN_KEPT_LENGTH = 400
_BLOCKS_IN_A_REQUEST = 3


def turns_of(messages: list[MessageDict]) -> list[list[MessageDict]]:
    """Split `messages` into groups that must be kept or dropped together: one message, or a call with its results."""
    turns: list[list[MessageDict]] = []
    for message in messages:
        if turns and is_call_result(message):
            turns[-1].append(message)
        else:
            turns.append([message])
    return turns


def shortened(messages: list[MessageDict], target: int) -> list[MessageDict]:
    """Return about `target` characters of `messages`: the system message, the task, and the latest turns that fit."""
    system = list(itertools.takewhile(lambda message: message.get("role") == "system", messages))
    turns = turns_of(messages[len(system) :])
    if len(turns) < 2:
        return messages
    opening = system + turns[0]
    room = target - size_of(opening)
    longest = max(room // 2, _MIN_KEPT_LENGTH)
    kept: list[list[MessageDict]] = []
    for turn in reversed(turns[1:]):
        if size_of(turn) > room and len(kept) < 2:  # the latest turns matter most, so cut rather than drop them
            turn = [_cut_middle(message, longest // len(turn)) for message in turn]
        room -= size_of(turn)
        if kept and room < 0:
            break
        kept.append(turn)
    # Drop whole blocks, so that the next few requests begin as this one does and the server's prompt cache matches.
    block = max((target - size_of(opening)) // _BLOCKS_IN_A_REQUEST, 1)
    excess = -sum(map(size_of, turns[1 : len(turns) - len(kept)])) % block
    while excess > 0 and len(kept) > 2:
        excess -= size_of(kept.pop())
    return opening + [message for turn in reversed(kept) for message in turn]


def _cut_middle(message: MessageDict, length: int) -> MessageDict:
    if responses := message.get("tool_responses"):
        message = message | {"tool_responses": [_cut_middle(each, length // len(responses)) for each in responses]}
    text = message.get("content")
    if not isinstance(text, str) or len(text) <= length + _MIN_KEPT_LENGTH // 4:
        return message
    half = max(length // 2, 1)
    return message | {"content": f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[-half:]}"}
