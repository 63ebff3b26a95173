from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from convo.runtime._limits import limits
from convo.runtime._text import ClippedBuffer, clip


def test_text_at_the_limit_is_untouched():
    text = "x" * (limits.output_bytes - 1) + "\ud800"
    assert clip(text) is text


def test_note_counts_what_was_cut():
    head, note, tail = clip("é" * 100_000).split("\n")
    assert set(head) == set(tail) == {"é"}
    assert f"{2 * (100_000 - len(head) - len(tail)):,} bytes" in note


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("aé東😀\n", min_size=20, max_size=200), max_size=8))
def test_streaming_gives_the_same_text_within_the_limit(pieces):
    with patch.object(limits, "output_bytes", 200):
        buffer = ClippedBuffer()
        for piece in pieces:
            buffer.write(piece)
        assert buffer.text() == clip("".join(pieces)) == clip(buffer.text())
        assert len(buffer.text().encode()) <= 200
