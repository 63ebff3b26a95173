"""Stores what each model call was sent, in space that grows with the conversation and not with its square.

A `prompt` record holds only the messages that the journal lacks. It lists the rest as ranges of an earlier prompt.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from convo.journal._format import History, Record

Piece = str | list[int]  # the digest of a message, or a range of the earlier prompt's messages


def pieces_of(same: int, added: Sequence[str], dropped: Sequence[str]) -> list[Piece]:
    """A prompt that has the first `same` messages of an earlier one, and then `added` in place of `dropped`."""
    first_place = {digest: index for index, digest in reversed(list(enumerate(dropped)))}
    pieces: list[Any] = [[0, same]] if same else []
    following = len(dropped)  # the index in `dropped` that would extend the last range
    for digest in added:
        if following < len(dropped) and dropped[following] == digest:
            pieces[-1][1] += 1
            following += 1
        elif (index := first_place.get(digest)) is not None:
            pieces.append([same + index, same + index + 1])
            following = index + 1
        else:
            pieces.append(digest)
            following = len(dropped)
    return pieces


class Prompts:
    """Reads the prompts of a stored run."""

    def __init__(self, history: History) -> None:
        self._records = history.prompts
        self._parts: Mapping[str, Any] = {
            digest: part for record in history.prompts.values() for digest, part in record["parts"].items()
        }

    def of(self, digest: str) -> tuple[list[Record], Record] | None:
        """The messages and settings of the request with this digest. None if the release that ran it stored none."""
        if (record := self._records.get(digest)) is None:
            return None
        chain = [record]
        while (base := chain[-1]["base"]) is not None:
            chain.append(self._records[base])
        messages: list[str] = []
        for link in reversed(chain):
            earlier, messages = messages, []
            for piece in link["messages"]:
                messages += [piece] if isinstance(piece, str) else earlier[piece[0] : piece[1]]
        return [self._parts[each] for each in messages], self._parts[record["settings"]]
