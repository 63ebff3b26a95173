import io
import random

import pytest
from tqdm import tqdm

from convo import limits
from convo.coding._output import CodeOutput


def shown(*pieces):
    output = CodeOutput()
    for piece in pieces:
        output.write(piece)
    return output.text()


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["10%\r20%\r"], "20%"),
        (["a\r", "\nb\r\r\n"], "a\nb\n"),
        (["a\n\r1", "0%", "\r2", "0%\nb"], "a\n20%\nb"),
        (["1\n1\n", "\x1b[2A2\n2\n", "end"], "2\n2\nend"),
        (["\x1b[9Aa"], "a"),
        (["Result: 42", "\r1%", "\r2%"], "Result: 42\n2%"),
        (["a,1\rb,2\rc,3"], "a,1\nb,2\nc,3"),
        (["\rReading a.txt", "\rRea", "ding b.txt\n"], "Reading b.txt\n"),
        (["done: 10", "\b\b20", "\b\b30"], "done: 30"),
    ],
)
def test_a_line_keeps_its_last_state(pieces, expected):
    assert shown(*pieces) == expected


def test_nested_bars_do_not_pile_up():
    file = io.StringIO()
    for _ in tqdm(range(3), "outer", file=file, mininterval=0):
        for _ in tqdm(range(200), "inner", file=file, mininterval=0, miniters=1, leave=False):
            pass
    text = shown(file.getvalue())
    assert "3/3" in text and text.count("outer") == 1 and len(text) < 300


def test_plain_text_is_unchanged_however_it_is_cut():
    chance = random.Random(1)
    for _ in range(100):
        pieces = [chance.choice(["\n", "word", "é\n\n", "x" * 300]) for _ in range(chance.randrange(100))]
        assert shown(*pieces) == shown("".join(pieces)) == "".join(pieces)


def test_one_endless_line_is_cut():
    assert len(shown(*["x" * 10_000] * 100)) <= limits.output_bytes
